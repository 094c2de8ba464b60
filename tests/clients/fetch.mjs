// Prints the body of each URL, or why it could not be had. Node's fetch ignores proxy variables.
for (const url of process.argv.slice(2)) {
  try {
    console.log(await (await fetch(url)).text());
  } catch (error) {
    console.log(`failed: ${error.cause}`);
  }
}
