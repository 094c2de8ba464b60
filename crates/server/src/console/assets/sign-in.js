import { fill, h } from "/web/dom.js";
import { brand, notice, themeToggle } from "/web/ui.js";
import { signIn } from "./api.js";

export function signInPage(reason, onSignedIn) {
  const key = h("input", { type: "password", autocomplete: "current-password", required: true });
  const problem = h("div", { role: "alert" }, reason && notice("warn", reason));
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      await signIn(key.value.trim());
      onSignedIn();
    } catch (error) {
      fill(problem, notice("bad", error.status === 401 ? "That key is unknown or revoked." : error.message));
      key.select();
    }
  };
  const form = h(
    "form.card.stack",
    { onsubmit },
    h("div", h("h1", "Sign in"), h("p.lede", "See what your agents tried, and what held.")),
    problem,
    h("label.field", h("span", "API key"), key),
    !isSecureContext && notice("warn", "This connection is not encrypted, so others on the network can read the key."),
    h("button.button.primary", "Sign in"),
    h(
      "p.hint",
      "The operator's key is ", h("code", "$STOCKADE_API_KEY"), ", or the one that the server printed at its first start. ",
      h("code", "stockade key create"), " makes another. It is kept in this tab only.",
    ),
  );
  return h("main.sign-in.stack", h(".row.spread", brand("console", "#/"), themeToggle()), form);
}
