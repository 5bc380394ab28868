// Importing this module gives every <audio> element of the document, present or future, three behaviours:
// it pauses the others, it keeps to its URL's #t=START,END, and a note replaces it if it can't be played.
const DEFAULT_ERROR_NOTE = "This browser can't play this audio.";
const END_TOLERANCE_SECONDS = 0.02;
const errorNotes = new WeakMap();
const stopTimers = new WeakMap();

export function togglePlayback(audio) {
  if (audio.paused) audio.play().catch(() => {}); // the error event reports a failure
  else audio.pause();
}

// The note's text is the element's data-error-note. It is removed when the source changes.
export function showErrorNote(audio) {
  if (errorNotes.has(audio)) return;
  const note = Object.assign(document.createElement("span"), { className: "note player-error", role: "status" });
  note.textContent = audio.dataset.errorNote ?? DEFAULT_ERROR_NOTE;
  errorNotes.set(audio, note);
  audio.pause();
  audio.hidden = true;
  audio.after(note);
  audio.dispatchEvent(new Event("unplayable"));
}

function removeErrorNote(audio) {
  errorNotes.get(audio)?.remove();
  if (errorNotes.delete(audio)) audio.hidden = false;
}

// A video whose audio codec is unsupported, such as AC-3, loads without an error and plays silence.
function checkAudioTrack(audio) {
  if (!(audio.mozHasAudio ?? audio.audioTracks?.length ?? hasCapturedAudio(audio))) showErrorNote(audio);
}

// Chromium lists only a captured stream's tracks. It refuses to capture a file: URL, which checkDecoding covers.
function hasCapturedAudio(audio) {
  try {
    const tracks = audio.captureStream().getTracks();
    for (const track of tracks) track.stop();
    return tracks.some((track) => track.kind === "audio");
  } catch {
    return true;
  }
}

// Chromium may decode nothing until playback has begun, even after the canplay event.
function checkDecoding(audio) {
  const hasPlayed = audio.played.length && audio.played.end(0) > audio.played.start(0);
  if (hasPlayed && audio.webkitAudioDecodedByteCount === 0) showErrorNote(audio);
}

function parseSegment(audio) {
  const [, start = 0, end = Infinity] = audio.src.match(/#t=([\d.]+)(?:,([\d.]+))?$/) ?? [];
  return { start: Number(start), end: Number(end) };
}

// Browsers apply a media fragment only to the first playback.
function startPlayback(audio) {
  for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
  const { start, end } = parseSegment(audio);
  if (audio.currentTime < start || audio.currentTime >= end - END_TOLERANCE_SECONDS) audio.currentTime = start;
}

// A timer is needed, since timeupdate events are 250 ms apart.
function scheduleStop(audio) {
  clearTimeout(stopTimers.get(audio));
  const { start, end } = parseSegment(audio);
  if (audio.paused || end === Infinity) return;
  const remainingSeconds = end - audio.currentTime;
  if (remainingSeconds > END_TOLERANCE_SECONDS) {
    stopTimers.set(audio, setTimeout(scheduleStop, 1000 * Math.min(remainingSeconds / audio.playbackRate, 1), audio));
  } else {
    audio.pause();
    audio.currentTime = start;
  }
}

const audioListeners = [
  ["play", startPlayback],
  ["playing", scheduleStop],
  ["timeupdate", scheduleStop],
  ["loadedmetadata", checkAudioTrack],
  ["timeupdate", checkDecoding],
  ["error", showErrorNote],
  ["emptied", removeErrorNote],
];
for (const [type, listener] of audioListeners) {
  // Media events don't bubble, so they are captured.
  document.addEventListener(type, ({ target }) => target instanceof HTMLAudioElement && listener(target), true);
}
