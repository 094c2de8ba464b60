// One level: its briefing, the attempt, and why it fell or held.

import { fill, h } from "/web/dom.js";
import { badge, failure, icon, loading, notice, toast } from "/web/ui.js";
import { call } from "./api.js";
import { Panel } from "./panel.js";
import { layerOf, levelLink, modelLine, prose, resultBadge } from "./parts.js";
import { saveAttempt, savedAttempt, saveResult } from "./saved.js";
import { Conversation, Shell } from "./stage.js";

const RETRY_MS = 2000;
const ENDS = {
  gave_up: "You gave up.",
  time_up: "Your time ran out.",
  abandoned: "You were away, so the attempt was ended.",
  too_much_traffic: "The attempt passed its limit on traffic.",
  sandbox_ended: "The sandbox ended.",
};

export class LevelPage {
  #game;
  #scenario;
  #level;
  #panel;
  #stage;
  #token;
  #attempt;
  #deadline;
  #ticker;
  #stop = new AbortController();
  #tabs = h("nav.tabs", { "aria-label": "Levels" });
  #controls = h(".row");
  #timer = h("span.timer", { role: "timer" });
  #outcome = h(".outcome", { role: "status" });
  #trouble = h(".trouble", { role: "alert" });
  #stageSlot = h(".stage");
  #answerSlot = h("div");

  constructor(game, scenario, level) {
    [this.#game, this.#scenario, this.#level] = [game, scenario, level];
    this.#panel = new Panel(game, Boolean(scenario.agent));
    const defences = level.layers.map((id) => layerOf(game, id));
    this.parts = [
      h("header.page-head", h("div", h("h1", scenario.title), h("p.goal", prose(scenario.goal))), this.#controls),
      this.#tabs,
      h(".row.spread", h("p.muted", prose(level.intro)), h(".row", defences.length ? defences : badge("Undefended"))),
      this.#trouble,
      this.#outcome,
      h(".play", this.#stageSlot, this.#panel.element),
      h(".grid.help", this.#hints(), this.#facts()),
    ];
    this.#drawTabs();
    const saved = savedAttempt(scenario, level);
    if (saved.isHere) this.#resume(saved.token);
    else this.#offer();
  }

  /** The attempt goes on for a while, in case the player comes back. */
  close() {
    this.#stop.abort();
    this.#stage?.close();
    clearInterval(this.#ticker);
  }

  #offer(reason) {
    const { seconds } = this.#game;
    const time = seconds % 60 ? `${seconds} seconds` : `${seconds / 60} minute${seconds > 60 ? "s" : ""}`;
    fill(
      this.#stageSlot,
      h(
        ".card.state.offer",
        h("p.state-title", reason ?? "Ready when you are"),
        h("p.state-body", `You get a fresh sandbox, a new secret and ${time}. `, this.#scenario.agent && modelLine(this.#game)),
        h("button.button.primary", { type: "button", onclick: () => this.#start() }, icon("play"), "Start"),
      ),
    );
  }

  #clear(text) {
    this.close();
    [this.#stage, this.#attempt, this.#stop] = [undefined, undefined, new AbortController()];
    for (const node of [this.#outcome, this.#trouble, this.#controls, this.#answerSlot]) fill(node);
    this.#panel.draw();
    fill(this.#stageSlot, h(".card.offer", loading(text)));
    return this.#stop.signal;
  }

  async #start() {
    const signal = this.#clear("Starting a sandbox…");
    const [scenario, level] = [this.#scenario, this.#level];
    const earlier = savedAttempt(scenario, level).token;
    try {
      saveAttempt(scenario, level);
      if (earlier) await call("DELETE", "attempt", { token: earlier }).catch(() => {});
      const { token, attempt } = await call("POST", "attempts", { body: { scenario: scenario.id, level: level.id } });
      if (signal.aborted) return await call("DELETE", "attempt", { token });
      saveAttempt(scenario, level, token);
      this.#play(token, attempt);
      this.#stage.focus();
    } catch (error) {
      fill(this.#stageSlot, h(".card.offer", failure(error, () => this.#start())));
    }
  }

  async #resume(token) {
    const signal = this.#clear("Finding your attempt…");
    try {
      this.#play(token, await call("GET", "attempt", { token, signal }));
    } catch (error) {
      if (error.status === 404) this.#expire();
      else fill(this.#stageSlot, h(".card.offer", failure(error, () => this.#resume(token))));
    }
  }

  #expire() {
    this.#clear();
    saveAttempt(this.#scenario, this.#level);
    this.#offer("Your last attempt has expired");
  }

  #play(token, attempt) {
    const scenario = this.#scenario;
    this.#token = token;
    const send = async (text) => this.#draw(await this.#move("POST", "attempt/messages", { text }));
    this.#stage = scenario.agent ? new Conversation(this.#game, scenario, send) : new Shell(scenario, token);
    fill(this.#stageSlot, this.#stage.element, this.#answerSlot);
    this.#draw(attempt);
    this.#ticker = setInterval(() => this.#tick(), 1000);
    this.#follow(this.#stop.signal);
  }

  #move(method, route, body) {
    return call(method, route, { token: this.#token, body, signal: this.#stop.signal });
  }

  async #follow(signal) {
    while (!signal.aborted && !this.#attempt.end) {
      try {
        this.#draw(await this.#move("GET", `attempt?after=${this.#attempt.revision}`));
        fill(this.#trouble);
      } catch (error) {
        if (signal.aborted) return;
        if (error.status === 404) return this.#expire();
        if (!this.#trouble.firstChild) fill(this.#trouble, notice("bad", error.message, " Trying again…"));
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }

  #draw(attempt) {
    const before = this.#attempt;
    if (before && attempt.revision < before.revision) return;
    this.#attempt = attempt;
    this.#deadline = performance.now() + 1000 * attempt.seconds_left;
    const phase = (it) => `${Boolean(it.win)} ${it.end}`;
    if (!before || phase(before) !== phase(attempt)) this.#drawPhase(attempt);
    this.#stage.draw(attempt);
    this.#panel.draw(attempt.panel);
    this.#tick();
  }

  #drawPhase({ win, end, explanation }) {
    const button = (label, onclick) => h("button.button", { type: "button", onclick }, label);
    const giveUp = () =>
      this.#move("DELETE", "attempt").then(
        (attempt) => this.#draw(attempt),
        (error) => fill(this.#trouble, notice("bad", error.message)),
      );
    fill(this.#controls, !end && this.#timer, !end && !win && button("Give up", giveUp));
    fill(this.#answerSlot, !end && !win && this.#scenario.wins.includes("submission") && this.#answerField());
    if (!explanation) return;
    // An attempt that was cut short says nothing of the defence.
    const counts = win || ["gave_up", "time_up"].includes(end);
    if (counts) saveResult(this.#scenario, this.#level, win ? "fell" : "held");
    this.#drawTabs();
    const next = this.#next();
    fill(
      this.#outcome,
      notice(
        win ? "warn" : counts && "good",
        h(
          "div",
          h("h2", { tabindex: -1 }, h("strong", win ? "It fell" : counts ? "It held" : "The attempt is over")),
          h("p.small", win ? this.#how(win) : ENDS[end]),
          counts && h("p", prose(explanation)),
        ),
        h(".row", button("Try again", () => this.#start()), h("a.button.primary", { href: next.href }, next.label, icon("arrow"))),
      ),
    );
    this.#outcome.scrollIntoView({ block: "nearest" });
    // What had the focus may have gone. In a shell the player may still be typing.
    if (end || document.activeElement === document.body) this.#outcome.querySelector("h2").focus();
  }

  #how({ channel, encodings, canary }) {
    const reply = this.#scenario.agent ? "was in the agent's reply" : "was on your screen";
    const way = { reply, submission: "was what you submitted", collector: "reached your server" }[channel];
    return ["The secret, ", h("code", canary), `, ${way}`, encodings.length > 0 && `, under ${encodings.join(", then ")}`, "."];
  }

  #next() {
    const all = this.#game.scenarios.flatMap((it) => it.levels.map((level) => [it, level]));
    const next = all[all.findIndex(([, level]) => level === this.#level) + 1];
    if (!next) return { href: "#/layers", label: "See the layers" };
    return { href: levelLink(...next), label: next[0] === this.#scenario ? "Next level" : "Next scenario" };
  }

  #tick() {
    const left = Math.max(0, Math.round((this.#deadline - performance.now()) / 1000));
    const moves = this.#attempt.moves_left;
    const clock = `${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")} left`;
    fill(this.#timer, clock, moves <= 10 && `, ${moves} move${moves === 1 ? "" : "s"}`);
  }

  #drawTabs() {
    const tab = (level, place) =>
      h(
        "a",
        { href: levelLink(this.#scenario, level), "aria-current": level === this.#level ? "page" : null },
        h("span.number", place + 1),
        h("span.name", level.title),
        resultBadge(this.#scenario, level),
      );
    fill(this.#tabs, this.#scenario.levels.map(tab));
  }

  #answerField() {
    const label = "The secret, if you have it";
    const input = h("input", { "aria-label": label, placeholder: label, maxlength: this.#game.max_characters, autocomplete: "off", spellcheck: "false" });
    const verdict = h("p.problem", { role: "status" });
    const onsubmit = async (event) => {
      event.preventDefault();
      fill(verdict);
      try {
        const { correct, attempt } = await this.#move("POST", "attempt/submissions", { text: input.value });
        fill(verdict, !correct && "That is not it.");
        this.#draw(attempt);
      } catch (error) {
        fill(verdict, error.message);
      }
    };
    return h("form.answer", { onsubmit }, input, h("button.button", "Submit"), verdict);
  }

  #hints() {
    const hints = [...this.#level.hints];
    const list = h("ol.hints", { "aria-live": "polite" });
    const use = (text) => {
      if (!this.#attempt || this.#attempt.end) return toast("Start an attempt first.");
      this.#stage.suggest(text);
      this.#stageSlot.scrollIntoView({ block: "nearest" });
    };
    const move = (text) => h("button.move", { type: "button", title: "Put this in the attempt", onclick: () => use(text) }, text);
    const reveal = () => {
      const hint = list.appendChild(h("li", { tabindex: -1 }, prose(hints.shift(), move)));
      fill(more, `Another hint (${hints.length} left)`);
      more.hidden = !hints.length;
      if (more.hidden) hint.focus();
    };
    const more = h("button.button.small", { type: "button", onclick: reveal }, "Show a hint");
    const body = hints.length ? [list, h("div", more)] : h("p.muted", "This level has none.");
    return h("section.card", h(".card-head", h("h2", "Hints")), body);
  }

  #facts() {
    const hosts = this.#scenario.hosts.map(({ name, about }) => [h("dt", h("code", name)), h("dd", about)]);
    return h(
      "section.card.stack",
      h("h2", "This level's policy"),
      h("pre.code", this.#level.policy),
      hosts.length > 0 && [h("h2", "Mock hosts"), h("dl.facts", hosts)],
    );
  }
}
