// The list of rows, its controls and its keys. It follows audit_decisions.js in one module.
// The corpus's text is only ever set as text.
const getElement = (id) => document.getElementById(id);
const PAGE_SIZE = 50;
const NEW_LABEL = "\0"; // no label contains NUL
const labelNames = new Map(audit.labels);
const FILTERS = {
  all: () => true,
  none: (row) => !Object.keys(row.problems).length,
  undecided: (row) => !getDecision(row),
  decided: getDecision,
  problem: (row, problemType) => problemType in row.problems,
  speaker: (row, speaker) => row.speaker === speaker,
};

let listedRows = audit.rows;
let position = 0; // the selected row's index in listedRows

const isolateText = (text) => `\u2068${text}\u2069`;
const describeLabel = (label) => isolateText(labelNames.get(label) ?? (label || "no label"));
const getPageStart = () => position - (position % PAGE_SIZE);
const getSelectedItem = () => getElement("rows").children[position % PAGE_SIZE];
const getUndecidedRows = () => listedRows.filter(FILTERS.undecided);
const createElement = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });

function describeFindings(row) {
  const parts = Object.entries(row.problems).map(([type, details]) => (details ? `${type}: ${details}` : type));
  if (row.suggested) parts.push(`sounds like ${describeLabel(row.suggested)}`);
  if (row.probability) parts.push(`${row.probability} probability that the label is wrong`);
  return parts.join(" · ");
}

function createItem(row, rowPosition) {
  const item = document.importNode(getElement("row-template").content.firstElementChild, true);
  const find = (selector) => item.querySelector(selector);
  find(".row-label").textContent = describeLabel(row.label);
  find(".row-findings").textContent = describeFindings(row);
  const details = [row.id, row.speaker && `speaker ${row.speaker}`, row.id.endsWith(row.location) ? "" : row.location];
  find("summary").textContent = details.filter(Boolean).map(isolateText).join(" · ");
  for (const [column, cell] of row.cells.entries()) {
    if (cell) find("dl").append(createElement("dt", audit.header[column]), createElement("dd", isolateText(getCellText(cell))));
  }
  if (row.audioKey === null) find("audio").remove();
  else attachSource(find("audio"), row.audioKey);
  find("[name=accept]").textContent = `Accept ${isolateText(row.suggested)}`;
  find("[name=accept]").hidden = !row.suggested;

  item.addEventListener("focusin", () => selectRow(rowPosition));
  // The player's own controls would consume the keys.
  item.addEventListener("play", () => item.focus({ preventScroll: true }), true);
  for (const button of item.querySelectorAll("button")) {
    button.onclick = () => {
      decideRows([row], button.ariaPressed === "true" ? () => undefined : ACTIONS[button.name]);
      item.focus();
    };
  }
  find("select").onchange = ({ target }) => {
    const label = target.value === NEW_LABEL ? prompt("New label")?.normalize().trim() : target.value;
    decideRows(label ? [row] : [], () => buildRelabelling(row, label));
  };
  return item;
}

function updateItem(item, row, labels) {
  const { action, label } = getDecision(row) ?? {};
  item.toggleAttribute("data-action", false);
  if (action) item.dataset.action = action;
  const outcomes = { keep: "kept", drop: "dropped", relabel: `now ${describeLabel(label)}` };
  item.querySelector(".row-outcome").textContent = outcomes[action] ?? "";
  for (const button of item.querySelectorAll("button")) {
    button.ariaPressed = button.name === "accept" ? label === row.suggested : button.name === action;
  }
  // Options are only appended, since replacing them would interrupt typing in the menu.
  const menu = item.querySelector("select");
  if (!menu.length) menu.append(Object.assign(new Option("Relabel…", ""), { hidden: true }), new Option("New label…", NEW_LABEL));
  const offeredLabels = new Set([...menu.options].map((option) => option.value));
  for (const name of labels.difference(offeredLabels)) menu.lastChild.before(new Option(labelNames.get(name) ?? name, name));
  menu.value = label ?? (action === "keep" && document.activeElement === menu ? row.label : "");
}

function showDecisions() {
  const counts = { keep: 0, relabel: 0, drop: 0 };
  const labels = new Set(labelNames.keys());
  for (const { action, label } of audit.rows.map(getDecision).filter(Boolean)) {
    counts[action] += 1;
    if (label) labels.add(label);
  }
  getElement("summary").textContent = `${counts.keep} kept, ${counts.relabel} relabelled, ${counts.drop} dropped`;
  getElement("save-status").textContent = "";
  getElement("undo").disabled = !undoStack.length;
  const undecidedRows = getUndecidedRows();
  getElement("bulk").hidden = listedRows.length === audit.rows.length || !undecidedRows.length;
  getElement("bulk").firstElementChild.textContent = `For the ${undecidedRows.length} undecided in this list:`;
  getElement("accept-all").hidden = !undecidedRows.some((row) => row.suggested);
  [...getElement("rows").children].forEach((item, offset) => updateItem(item, listedRows[getPageStart() + offset], labels));
}

function showPage() {
  const start = getPageStart();
  const rows = listedRows.slice(start, start + PAGE_SIZE);
  visibilityObserver.disconnect();
  getElement("rows").replaceChildren(...rows.map((row, offset) => createItem(row, start + offset)));
  getElement("range").textContent = rows.length ? `Rows ${start + 1} to ${start + rows.length} of ${listedRows.length}` : "No rows";
  getElement("previous").disabled = !start;
  getElement("next").disabled = start + PAGE_SIZE >= listedRows.length;
  getSelectedItem()?.setAttribute("aria-current", "true");
  showDecisions();
}

function selectRow(newPosition) {
  const previousStart = getPageStart();
  getSelectedItem()?.removeAttribute("aria-current");
  position = Math.max(Math.min(newPosition, listedRows.length - 1), 0);
  if (getPageStart() !== previousStart) showPage();
  getSelectedItem()?.setAttribute("aria-current", "true");
}

function focusRow(newPosition) {
  if (newPosition !== position) getSelectedItem()?.querySelector("audio")?.pause();
  selectRow(newPosition);
  getSelectedItem()?.focus({ preventScroll: true });
  getSelectedItem()?.scrollIntoView({ block: "nearest" });
}

function applyFilter() {
  const [, name, argument] = getElement("filter").value.match(/^(\w+):?(.*)$/s);
  const query = getElement("search").value.trim().toLowerCase();
  const matchesQuery = (row) => [row.id, ...row.cells.map(getCellText)].some((text) => text.toLowerCase().includes(query));
  listedRows = audit.rows.filter((row) => FILTERS[name](row, argument) && matchesQuery(row));
  position = 0;
  showPage();
}

const ACTIONS = { keep: () => KEEP, drop: () => DROP, accept: (row) => buildRelabelling(row, row.suggested) };

function decideRows(rows, getNewDecision) {
  if (rows.length) undoStack.push(applyChanges(rows.map((row) => [row.index, getNewDecision(row)])));
  showDecisions();
}

function decideAndAdvance(actionName) {
  const row = listedRows[position];
  if (!row || (actionName === "accept" && !row.suggested)) return;
  decideRows([row], ACTIONS[actionName]);
  focusRow(position + 1);
}

function undoDecision() {
  if (!undoStack.length) return;
  const [[index]] = applyChanges(undoStack.pop());
  showDecisions();
  const rowPosition = listedRows.findIndex((row) => row.index === index);
  if (rowPosition >= 0) focusRow(rowPosition);
}

function saveTable() {
  if (getElement("save").disabled) return;
  const lines = formatCorrectedLines();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(lines, { type: "text/tab-separated-values;charset=utf-8" }));
  link.download = `${audit.name}-corrected.tsv`;
  link.click();
  const instruction = hasRelativePaths ? `Move it into the directory ${isolateText(audit.rootName)}, and pass it` : "Pass it, from any directory,";
  getElement("save-status").textContent = `${isolateText(link.download)} has ${lines.length - 1} rows. ${instruction} to lidframe run --train.`;
}

const KEY_COMMANDS = {
  arrowdown: () => focusRow(position + 1),
  arrowup: () => focusRow(position - 1),
  " ": () => {
    focusRow(position);
    const audio = getSelectedItem()?.querySelector("audio");
    if (audio) togglePlayback(audio);
  },
  k: () => decideAndAdvance("keep"),
  a: () => decideAndAdvance("accept"),
  d: () => decideAndAdvance("drop"),
  r: () => getSelectedItem()?.querySelector("select").focus(),
  u: undoDecision,
  s: saveTable,
};
const MENU_KEY_COMMANDS = { enter: () => focusRow(position + 1), escape: () => focusRow(position) };

function getKeyCommands({ target, key }) {
  if (target.closest("#rows select")) return MENU_KEY_COMMANDS;
  const hasOwnKey = target.closest(key === " " ? "input, select, button, summary, audio" : "input, select");
  return hasOwnKey ? {} : KEY_COMMANDS;
}

addEventListener("keydown", (event) => {
  // On a keyboard without Latin letters, the key's position counts.
  const key = /^[ -~]+$/.test(event.key) ? event.key : event.code.replace("Key", "");
  const command = getKeyCommands(event)[key.toLowerCase()];
  if (!command || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  command();
});
addEventListener("storage", () => {
  loadDecisions(); // another tab changed them
  showDecisions();
});
for (const link of document.querySelectorAll("[data-filter]")) {
  link.onclick = () => {
    getElement("filter").value = link.dataset.filter;
    applyFilter();
  };
}
getElement("filter").onchange = getElement("search").oninput = applyFilter;
getElement("previous").onclick = () => focusRow(getPageStart() - PAGE_SIZE);
getElement("next").onclick = () => focusRow(getPageStart() + PAGE_SIZE);
getElement("accept-all").onclick = () => decideRows(getUndecidedRows().filter((row) => row.suggested), ACTIONS.accept);
getElement("drop-all").onclick = () => decideRows(getUndecidedRows(), ACTIONS.drop);
getElement("undo").onclick = undoDecision;
getElement("save").onclick = saveTable;

const hasRelativePaths = !hasLocalPaths && audit.pathColumn !== null;
getElement("save").disabled = hasRelativePaths && !audit.rootName;
getElement("paths-warning").hidden = hasLocalPaths;
getElement("paths-warning").lastElementChild.textContent = getElement("save").disabled
  ? "Your decisions are stored, but saving the table needs that file."
  : `The saved table will name no other directory${hasRelativePaths ? `, so it must go in ${isolateText(audit.rootName)}, which holds the data` : ""}.`;
loadDecisions();
position = Math.max(audit.rows.findIndex(FILTERS.undecided), 0);
showPage();
