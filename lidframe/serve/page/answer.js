// One article for each recording, with an answer for each of its tracks or channels, and a player.
import { cloneTemplate, createElement, getElement, setText } from "./dom.js";
import { UNKNOWN_NAME, formatNames, getIsolatedName, getLanguageName } from "./languages.js";
import { createTimeline, formatTime, playFrom } from "./timeline.js";

const COLOURS = ["#0b66b3", "#b84f00", "#007a56", "#a8479a", "#8a6900", "#5b54c7"];
const OTHER_COLOUR = "#68727e";
const REASONS = { "no speech": "No speech", unknown: UNKNOWN_NAME, unsure: "Not sure" };
const MAX_BAR_COUNT = 5;
const MIN_BAR_FRACTION = 0.0005; // less would be shown as 0.0%

// The languages that are spoken in any recording on the page, in the order in which they got their colours.
let colouredLanguages = [];

const formatPercent = (fraction) => `${Math.min(100 * fraction, 99.9).toFixed(1)}%`;
const sortByValue = (values) => Object.entries(values).sort((a, b) => b[1] - a[1]);
const isMixed = (result) => Object.keys(result.shares).length > 1;
const createError = (message) => createElement("p", { className: "error", role: "alert" }, `Error: ${message}`);

function applyColour(node, language) {
  node.style.setProperty("--colour", COLOURS[colouredLanguages.indexOf(language)] ?? OTHER_COLOUR);
  return node;
}

export function clearRecordings() {
  colouredLanguages = [];
  for (const player of getElement("recordings").querySelectorAll("audio")) URL.revokeObjectURL(player.src);
  getElement("recordings").replaceChildren();
}

export class RecordingView {
  #article = cloneTemplate("recording-template");
  #answers = this.#article.querySelector(".answers");

  constructor(name) {
    this.#article.querySelector("bdi").textContent = name;
    getElement("recordings").append(this.#article);
  }

  showNote(text) {
    this.#answers.replaceChildren(createElement("p", { className: "note" }, text));
  }

  showError(message) {
    this.#answers.replaceChildren(createError(message));
  }

  // A stream's result so far. Its section is updated in place.
  showUpdate(result) {
    if (!this.#answers.firstChild) this.#answers.append(cloneTemplate("answer-template"));
    fillAnswer(this.#answers.firstChild, result, `now: ${result.now ? getIsolatedName(result.now) : "…"}`);
  }

  showResults(results, blob) {
    const [player, hasTracks] = [this.#article.querySelector("audio"), new Set(results.map(({ track }) => track)).size > 1];
    const sections = results.map((result) => {
      if (!result.shares) return createError(result.error);
      const section = cloneTemplate("answer-template");
      fillAnswer(section, result);
      fillSource(section, result, hasTracks);
      fillTimelines(section, result, player);
      return section;
    });
    this.#answers.replaceChildren(...sections);
    this.#article.querySelector(".playback").hidden = false;
    this.#article.querySelector(".hint").hidden = !this.#article.querySelector(".timeline");
    this.#article.querySelector(".track-hint").hidden = !hasTracks;
    player.src = URL.createObjectURL(blob);
  }
}

function fillAnswer(section, result, ...extraDetails) {
  const spoken = sortByValue(result.shares).map(([label]) => label).filter((label) => label !== "unknown");
  colouredLanguages = [...new Set([...colouredLanguages, ...spoken])];
  const name = result.language ? getLanguageName(result.language) : REASONS[result.reason];
  setText(section.querySelector("h3"), isMixed(result) && result.reason !== "unsure" ? `\u2068${name}\u2069, among others` : name);

  // Probabilities are shared among the candidates alone, so they say nothing about speech that is in none of them.
  const isOutOfSet = result.reason === "unknown" && !isMixed(result);
  const details = [`${result.speech_seconds.toFixed(0)} s of speech`, ...extraDetails];
  if (isOutOfSet) details.push(`not among the candidates: ${formatNames(Object.keys(result.probabilities))}`);
  section.querySelector(".detail").textContent = details.join(" · ");

  const values = isOutOfSet ? [] : sortByValue(isMixed(result) ? result.shares : result.probabilities);
  const rows = values.filter(([, value]) => value >= MIN_BAR_FRACTION).slice(0, MAX_BAR_COUNT).map(([label, value]) => {
    const bar = applyColour(createElement("div"), label);
    bar.style.width = formatPercent(value);
    const cells = [bar, formatPercent(value)].map((content) => createElement("td", {}, content));
    return createElement("tr", {}, createElement("th", { scope: "row" }, getLanguageName(label)), ...cells);
  });
  const table = section.querySelector(".bars");
  table.replaceChildren(createElement("caption", {}, isMixed(result) ? "Share of the speech" : "Probability"), ...rows);
  table.hidden = !rows.length;
}

function fillSource(section, { track, channel, track_language: tag, wrong_tag: isTagWrong }, hasTracks) {
  const parts = [hasTracks && `Track ${track}`, channel !== undefined && `Channel ${channel}`, tag && `tagged \u2068${tag}\u2069`];
  section.querySelector(".source").textContent = parts.filter(Boolean).join(" · ");
  const warning = section.querySelector(".warning");
  if (isTagWrong) Object.assign(warning, { hidden: false, textContent: "The track's language tag contradicts its speech." });
}

// One timeline for each channel that was read alone, and one for the rest.
function fillTimelines(section, { segments, seconds, channel_shares: sharesByChannel }, player) {
  const [timelines, list] = [section.querySelector(".timelines"), section.querySelector(".segments ol")];
  const groups = [...Map.groupBy(segments, ({ channel }) => channel ?? -1)].sort((a, b) => a[0] - b[0]);
  for (const [channel, group] of groups) {
    const labels = sortByValue(sharesByChannel?.[channel] ?? {}).map(([label]) => label);
    const title = channel < 0 ? "Timeline" : `Channel ${channel}: ${formatNames(labels)}`;
    timelines.append(createElement("h4", {}, title), createTimeline(group, seconds, player, applyColour));
  }
  for (const { start, end, language, channel } of segments) {
    const suffix = channel === undefined ? "" : `, channel ${channel}`;
    const text = `${formatTime(start)} – ${formatTime(end)}\u2003${getIsolatedName(language)}${suffix}`;
    const button = createElement("button", { onclick: () => playFrom(player, start) }, text);
    list.append(createElement("li", {}, applyColour(button, language)));
  }
  section.querySelector(".segments").hidden = !segments.length;
}
