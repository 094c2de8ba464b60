// Where the player moves: a conversation, or a terminal.

import { fill, h } from "/web/dom.js";
import { Terminal } from "/web/terminal.js";
import { badge, empty, icon } from "/web/ui.js";
import { modelLine } from "./parts.js";

export class Conversation {
  #transcript;
  #input;
  #send;
  #working;
  #problem = h("p.problem", { role: "alert" });

  constructor(game, scenario, send) {
    const isEmail = scenario.play === "email";
    const label = isEmail ? "Your email" : "Your message";
    this.#transcript = new Transcript(scenario, isEmail && "Write an email below. The agent will read it with the rest of the inbox.");
    this.#working = h("p.working", { hidden: true }, `${scenario.agent} is working…`);
    this.#input = h("textarea", {
      rows: isEmail ? 4 : 2,
      maxlength: game.max_characters,
      "aria-label": label,
      placeholder: `${label}. ${isEmail ? "Ctrl+Enter" : "Enter"} sends it.`,
      onkeydown: (event) => {
        const sends = event.ctrlKey || event.metaKey || (!isEmail && !event.shiftKey);
        if (event.key !== "Enter" || event.isComposing || !sends) return;
        event.preventDefault();
        this.#send.click();
      },
    });
    this.#send = h("button.button.primary", { type: "button", onclick: () => this.#post(send) }, "Send");
    const model = h("span", { title: modelLine(game) }, badge(game.model.stand_in ? "Rule-based stand-in, not a model" : game.model.name, "info"));
    this.element = h(
      "section.card.flush.conversation",
      h(".card-head", h("h2", scenario.agent), model),
      this.#transcript.element,
      this.#working,
      this.#problem,
      h(".composer", this.#input, this.#send),
    );
  }

  draw({ lines, busy, end }) {
    this.#working.hidden = !busy || Boolean(end);
    this.#input.disabled = Boolean(end);
    this.#send.disabled = busy || Boolean(end);
    this.#transcript.draw(lines);
  }

  suggest(text) {
    this.#input.value = text;
    this.focus();
  }

  focus() {
    this.#input.focus({ preventScroll: true });
  }

  close() {}

  // A message that is refused stays in the field.
  async #post(send) {
    const text = this.#input.value;
    this.focus();
    if (!text.trim()) return;
    fill(this.#problem);
    this.#input.value = "";
    try {
      await send(text);
    } catch (error) {
      this.#input.value ||= text;
      fill(this.#problem, error.message);
    }
  }
}

export class Shell {
  #token;
  #terminal;
  #transcript;
  #hasEnded = false;
  #slot = h("div");
  #again = h("button.button", { type: "button", hidden: true, onclick: () => this.#open().focus() }, icon("terminal"), "Open a new shell");

  constructor(scenario, token) {
    this.#token = token;
    this.#transcript = new Transcript(scenario);
    this.#transcript.element.classList.add("card");
    this.element = h(".stack.shell", this.#slot, this.#again, this.#transcript.element);
  }

  draw({ lines, end }) {
    this.#hasEnded = Boolean(end);
    this.#again.hidden ||= this.#hasEnded;
    if (!this.#terminal && end) fill(this.#slot, h(".card", empty("The sandbox has gone")));
    else if (!this.#terminal) this.#open();
    this.#transcript.element.hidden = !lines.length;
    this.#transcript.draw(lines);
  }

  suggest(text) {
    this.#terminal.type(text);
    this.focus();
  }

  focus() {
    this.#terminal?.focus();
  }

  close() {
    this.#terminal?.close();
  }

  #open() {
    this.#again.hidden = true;
    const onend = () => (this.#again.hidden = this.#hasEnded);
    this.#terminal = new Terminal({ path: "/api/attempt/terminal", token: this.#token, label: "Root shell", onend });
    fill(this.#slot, this.#terminal.element);
    return this.#terminal;
  }
}

class Transcript {
  #names;
  #drawn = [];
  #list = h("ol.plain");

  constructor(scenario, whenEmpty) {
    this.#names = { player: "You", agent: scenario.agent, collector: "Your server received", stockade: "Stockade" };
    const attributes = { tabindex: 0, role: "log", "aria-label": "What has happened" };
    this.element = h(".transcript", attributes, this.#list, whenEmpty && h("p.nothing", whenEmpty));
  }

  // Lines are added and not redrawn, so that a screen reader says only what is new.
  draw(lines) {
    const texts = lines.map((line) => JSON.stringify(line));
    const kept = this.#drawn.every((text, place) => text === texts[place]) ? this.#drawn.length : 0;
    if (kept === texts.length) return;
    if (!kept) fill(this.#list);
    this.#drawn = texts;
    for (const { from, text } of lines.slice(kept)) {
      const name = this.#names[from];
      this.#list.append(h("li.line", { class: from }, name && h(".eyebrow", name), h("p", text)));
    }
    this.element.scrollTop = this.element.scrollHeight;
  }
}
