// The page's tasks: signing in, identifying files, and streaming the microphone. One runs at a time.
import { RecordingView, clearRecordings } from "./answer.js";
import { ServerError, fetchJson, openSocket, setToken } from "./api.js";
import { getElement } from "./dom.js";
import { listChosenFiles, listDroppedFiles } from "./files.js";
import { getSelectedLabels, setLanguages } from "./languages.js";
import { encodeWav, openMicrophone } from "./microphone.js";

const MAX_CONCURRENT_UPLOADS = 3;
// After Stop, the button ignores presses for this long, so that a repeated press doesn't replace the answer.
const STOP_DEBOUNCE_MS = 700;
const MICROPHONE_NAME = "From the microphone";

let limits = null;
// The recordings on the page, which are identified again when an option changes.
let recordings = [];
let task = new AbortController();
let stopListening = null;

function askForToken(isNeeded) {
  getElement("sign-in").hidden = !isNeeded;
  getElement("controls").hidden = isNeeded;
  if (isNeeded) getElement("token").focus();
}

function showStatus(progress, message = "") {
  getElement("progress").textContent = progress;
  getElement("error").textContent = message && `Error: ${message}`;
}

function showFailure(error) {
  if (error.status === 401) askForToken(true);
  showStatus("", error.status === 401 ? "" : error.message);
}

function getLanguageParameter() {
  const labels = getSelectedLabels();
  return labels.length ? { languages: labels.join(",") } : {};
}

// Cancels the uploads or the stream in progress, so that a late answer can't replace a newer one.
function beginTask() {
  task.abort();
  task = new AbortController();
  return task.signal;
}

async function loadStatus() {
  const status = await fetchJson("status");
  limits = status.limits;
  getElement("about").textContent = `lidframe ${status.version} · model ${status.fingerprint}`;
  setLanguages(status);
  return status;
}

async function signIn() {
  setToken(getElement("token").value.trim());
  try {
    await loadStatus();
  } catch (error) {
    return showStatus("", error.status === 401 ? "that is not the token." : error.message);
  }
  askForToken(false);
  showStatus("");
  getElement("choose").focus();
  if (recordings.length) identifyRecordings(recordings);
}

async function uploadRecording({ name, blob }, query, signal) {
  // fetch reports a file that it can't read as it does an unreachable server.
  if (!(await blob?.slice(0, 1).arrayBuffer().catch(() => null))) throw new Error("the browser can't read it.");
  if (blob.size > limits?.max_megabytes * 1e6) throw new Error(`it is over the limit of ${limits.max_megabytes} MB.`);
  const body = new FormData();
  body.append("audio_file", blob, name.split("/").at(-1));
  return fetchJson(`identify?${query}`, { method: "POST", body, signal });
}

async function identifyRecordings(newRecordings) {
  if (!newRecordings.length) return showStatus("", "there are no files in that directory.");
  const signal = beginTask();
  recordings = newRecordings;
  clearRecordings();
  const channel = getElement("each-channel").checked ? { channel: "each" } : {};
  const query = new URLSearchParams({ timeline: true, track: "each", ...channel, ...getLanguageParameter() });
  const views = recordings.map(({ name }) => new RecordingView(name));
  for (const view of views) view.showNote("Waiting…");
  const queue = recordings.entries(); // shared by the upload loops
  let [answerCount, errorCount] = [0, 0];

  function showProgress() {
    showStatus(`Answered ${answerCount} of ${views.length}${errorCount ? `; ${errorCount} failed` : ""}`);
  }

  async function runUploads() {
    for (const [index, recording] of queue) {
      views[index].showNote("Listening…");
      try {
        const results = await uploadRecording(recording, query, signal);
        signal.throwIfAborted();
        views[index].showResults(results, recording.blob);
        answerCount++;
      } catch (error) {
        if (signal.aborted) return;
        if (error.status === 401) {
          task.abort(); // signing in starts these again
          return showFailure(error);
        }
        views[index].showError(error.message);
        errorCount++;
      }
      showProgress();
    }
  }

  showProgress();
  for (let count = 0; count < Math.min(MAX_CONCURRENT_UPLOADS, limits?.max_requests ?? 1); count++) runUploads();
}

// "idle", "recording", or "busy" while a stream starts or ends. A stream keeps the options that it began with.
function setMicrophoneState(state) {
  const button = getElement("microphone");
  button.textContent = state === "recording" ? "Stop listening" : "Use the microphone";
  button.classList.toggle("recording", state === "recording");
  button.ariaDisabled = state === "busy"; // `disabled` would drop the keyboard's focus
  getElement("options").disabled = state !== "idle";
  if (state !== "recording") stopListening = null;
}

// A browser hides why a WebSocket failed, so /status is asked for the cause.
async function checkStreamAvailability() {
  const { streams } = await loadStatus();
  if (streams >= limits.max_streams) throw new ServerError("the server is busy with other live streams. Try again shortly.");
}

// Settles when the socket closes. It rejects unless the last message has arrived.
function streamMicrophone(microphone, signal) {
  const socket = openSocket({ sample_rate: microphone.rate, ...getLanguageParameter() });
  const { promise, resolve, reject } = Promise.withResolvers();
  const chunks = [];
  let view, debounce, isFinished;
  signal.addEventListener("abort", () => {
    socket.onopen = socket.onmessage = socket.onclose = null;
    socket.close();
    resolve();
  });
  socket.onopen = () => {
    recordings = [];
    clearRecordings();
    view = new RecordingView(MICROPHONE_NAME);
    showStatus("Listening. Say a few sentences.");
    setMicrophoneState("recording");
    stopListening = () => {
      debounce = new Promise((done) => setTimeout(done, STOP_DEBOUNCE_MS));
      setMicrophoneState("busy");
      microphone.close();
      socket.send("end");
    };
    microphone.start((chunk) => {
      chunks.push(chunk);
      socket.send(chunk);
    }, stopListening);
  };
  socket.onmessage = ({ data }) => {
    const result = JSON.parse(data);
    isFinished = "segments" in result || "error" in result;
    if (isFinished) showStatus("", result.error);
    if (result.segments) {
      recordings = [{ name: MICROPHONE_NAME, blob: encodeWav(chunks, microphone.rate) }];
      view.showResults([result], recordings[0].blob);
    } else if (result.shares) view.showUpdate(result);
  };
  socket.onclose = () => {
    microphone.close();
    if (isFinished) resolve(debounce);
    else checkStreamAvailability().then(() => reject(new ServerError("the connection for live audio was lost or refused.")), reject);
  };
  return promise;
}

async function identifyMicrophone() {
  const previousTask = task;
  let microphone;
  setMicrophoneState("busy");
  showStatus("Asking for the microphone…");
  try {
    await checkStreamAvailability();
    microphone = await openMicrophone();
    if (task !== previousTask) return; // files were dropped meanwhile
    await streamMicrophone(microphone, beginTask());
  } catch (error) {
    showFailure(error);
  } finally {
    microphone?.close();
    setMicrophoneState("idle");
  }
}

getElement("sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn();
};
for (const [button, input] of [["choose", "file"], ["choose-directory", "directory"]]) {
  getElement(button).onclick = () => getElement(input).click();
  getElement(input).onchange = ({ target }) => {
    identifyRecordings(listChosenFiles(target.files));
    target.value = "";
  };
}
getElement("options").onchange = () => recordings.length && identifyRecordings(recordings);
getElement("microphone").onclick = ({ currentTarget, detail: clickCount }) => {
  if (clickCount < 2 && currentTarget.ariaDisabled !== "true") (stopListening ?? identifyMicrophone)();
};
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") listDroppedFiles(event.dataTransfer).then(identifyRecordings);
  });
}
loadStatus().catch(showFailure);
