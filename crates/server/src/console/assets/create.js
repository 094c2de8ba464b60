import { fill, h } from "/web/dom.js";
import { notice, openDialog, toast } from "/web/ui.js";
import { api, get, path } from "./api.js";
import { sentence } from "./parts.js";

const ISOLATIONS = { "": "Automatic", namespace: "Namespace", vm: "MicroVM" };
const TIMEOUTS = { 900: "15 minutes", 3600: "1 hour", 28800: "8 hours" };

export function openCreateDialog() {
  const options = (all) => Object.entries(all).map(([value, label]) => h("option", { value }, label));
  const template = h("select", options({ base: "base" }));
  const isolation = h("select", options(ISOLATIONS));
  const timeout = h("select", options(TIMEOUTS));
  const hosts = h("textarea.mono", { rows: 3, spellcheck: "false", placeholder: "api.example.com\n@github" });
  const hidesPeople = h("input", { type: "checkbox" });
  const problem = h("div", { role: "alert" });
  const submit = h("button.button.primary", "Create");

  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    const policy = {
      sandbox: isolation.value ? { isolation: isolation.value } : {},
      network: { allow: hosts.value.split(/[\s,]+/).filter(Boolean) },
      redact: { types: hidesPeople.checked ? ["secrets", "pii"] : ["secrets"] },
    };
    try {
      const body = { template: template.value, timeout: Number(timeout.value), policy };
      const made = await api("POST", "/sandboxes", { body });
      location.hash = path`#/sandboxes/${made.sandbox_id}`;
      for (const warning of made.warnings) toast(sentence(warning), "warn");
    } catch (error) {
      fill(problem, notice("bad", sentence(error.message)));
      submit.disabled = false;
    }
  };
  const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("span.hint", hint));
  const cancel = h("button.button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h(
    "form.stack",
    { onsubmit },
    h(".grid.compact", field("Template", template), field("Isolation", isolation), field("Ends after", timeout)),
    field("Allowed hosts", hosts, "One a line. Everything else is refused, and this cannot be widened later."),
    h("label.row.unbroken", hidesPeople, "Redact personal data as well as secrets"),
    problem,
    h(".row.end", cancel, submit),
  );
  const dialog = openDialog("New sandbox", form);

  get("/templates").then(
    ({ templates }) => {
      const others = templates.filter(({ alias }) => alias !== "base");
      template.append(...others.map((it) => h("option", { value: it.template_id }, it.alias || it.template_id)));
    },
    (error) => fill(problem, notice("warn", `The templates could not be listed. ${sentence(error.message)}`)),
  );
}
