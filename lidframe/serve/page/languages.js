// The model's languages: their names, and the list in which candidates are ticked.
import { createElement, getElement } from "./dom.js";

export const UNKNOWN_NAME = "Another language";
const MAX_LISTED_NAMES = 8;
const [list, filter] = [getElement("languages"), getElement("language-filter")];
let names = new Map();
let defaultLabels = [];

const normalizeText = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().trim();
const getCheckboxes = () => [...list.querySelectorAll("input")];

export const getSelectedLabels = () => getCheckboxes().filter((box) => box.checked).map((box) => box.value);
export const getLanguageName = (label) => names.get(label) ?? (!label || label === "unknown" ? UNKNOWN_NAME : label);
// The Unicode isolates keep a right-to-left name from reordering the text around it.
export const getIsolatedName = (label) => `\u2068${getLanguageName(label)}\u2069`;

export function formatNames(labels) {
  return labels.length > MAX_LISTED_NAMES ? `${labels.length} languages` : labels.map(getIsolatedName).join(", ");
}

export function setLanguages(status) {
  const entries = Object.entries(status.language_names);
  const entriesByName = Map.groupBy(entries, ([, name]) => name);
  names = new Map(entries.map(([label, name]) => [label, entriesByName.get(name).length > 1 ? `${name} (${label})` : name]));
  defaultLabels = status.default_languages;
  const selected = getSelectedLabels();
  const items = [...names].sort((a, b) => a[1].localeCompare(b[1])).map(([label, name]) => {
    const box = createElement("input", { type: "checkbox", value: label, checked: selected.includes(label) });
    return createElement("label", {}, box, createElement("bdi", {}, name));
  });
  list.replaceChildren(...items);
  showSelection();
  applyFilter();
}

function showSelection() {
  const selected = getSelectedLabels();
  const defaultText = defaultLabels.length < names.size ? formatNames(defaultLabels) : `any of ${names.size}`;
  getElement("selected-languages").textContent = selected.length ? formatNames(selected) : defaultText;
}

// Returns the checkboxes that stay visible.
function applyFilter() {
  const query = normalizeText(filter.value);
  for (const { parentElement: item, value } of getCheckboxes()) {
    item.hidden = !normalizeText(item.textContent).includes(query) && normalizeText(value) !== query;
  }
  const matches = getCheckboxes().filter((box) => !box.parentElement.hidden);
  getElement("no-match").textContent = matches.length ? "" : "The model has no language with that name.";
  return matches;
}

list.onchange = showSelection;
filter.oninput = applyFilter;
filter.onchange = (event) => event.stopPropagation(); // it changes no option
filter.onkeydown = ({ key }) => {
  if (key !== "Enter") return;
  const [matches, query] = [applyFilter(), normalizeText(filter.value)];
  const isExact = ({ value }) => [value, names.get(value)].map(normalizeText).includes(query);
  const box = matches.length === 1 ? matches[0] : matches.find(isExact);
  if (!box) return;
  filter.value = "";
  applyFilter();
  if (!box.checked) box.click();
};
getElement("clear-languages").onclick = () => {
  filter.value = "";
  applyFilter();
  if (!getSelectedLabels().length) return;
  for (const box of getCheckboxes()) box.checked = false;
  list.dispatchEvent(new Event("change", { bubbles: true }));
};
