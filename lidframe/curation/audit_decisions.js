// The user's decisions: their storage, and the corrected table. It follows audio.js in one module.
const audit = JSON.parse(document.getElementById("audit-data").textContent);
const STORAGE_KEY = `lidframe-audit-${audit.fingerprint}`;
const KEEP = { action: "keep" };
const DROP = { action: "drop" };
// The patterns of `escape_cell` in storage/text.py.
const FORMULA = /^['\s]*[=+\-@]/;
const NEGATIVE_NUMBER = /^-(\d+\.?\d*(e[-+]?\d+)?|inf)$/;

const undoStack = [];
let decisions = {}; // by row index: KEEP, DROP, or { action: "relabel", label }

// A missing file would stop a run, so an unreadable row is dropped by default.
const getDecision = (row) => decisions[row.index] ?? ("unreadable" in row.problems ? DROP : undefined);
const buildRelabelling = (row, label) => (label === row.label ? KEEP : { action: "relabel", label });

// A cell that names a directory is [its text without the directory, its key in localPaths].
const getCellText = (cell) => (Array.isArray(cell) ? (localPaths[cell[1]] ?? cell[0]) : cell);
const hasLocalPaths = audit.rows.every((row) => row.cells.every((cell) => !Array.isArray(cell) || cell[1] in localPaths));

function accessStorage(action) {
  try {
    action();
  } catch {
    document.getElementById("storage-warning").hidden = false;
    addEventListener("beforeunload", (event) => event.preventDefault());
  }
}

function loadDecisions() {
  accessStorage(() => (decisions = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? {}));
}

// `changes` holds [row index, decision or undefined]. Returns the changes that reverse them.
function applyChanges(changes) {
  const reversal = changes.map(([index]) => [index, decisions[index]]);
  for (const [index, decision] of changes) decisions[index] = decision;
  accessStorage(() => localStorage.setItem(STORAGE_KEY, JSON.stringify(decisions)));
  return reversal;
}

function formatCell(text) {
  if (FORMULA.test(text) && !NEGATIVE_NUMBER.test(text)) text = `'${text}`;
  return /["\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

// Returns the header and the rows that aren't dropped, in the corpus's order, as lines of TSV.
function formatCorrectedLines() {
  const table = [audit.header];
  for (const row of audit.rows.toSorted((a, b) => a.index - b.index)) {
    const { action, label } = getDecision(row) ?? KEEP;
    const cells = row.cells.map(getCellText);
    if (action === "relabel") for (const column of audit.languageColumns) cells[column] = label;
    if (action !== "drop") table.push(cells);
  }
  return table.map((cells) => `${cells.map(formatCell).join("\t")}\n`);
}
