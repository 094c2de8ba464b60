// Not a module, so that it runs before the first paint.
try {
  const theme = localStorage.getItem("stockade.theme");
  if (theme) document.documentElement.dataset.theme = theme;
} catch {
  // With storage turned off, the system's choice holds.
}
