// Gives <audio> elements the sources of audio.py. It follows player.js in one module.
const localPaths = globalThis.localPaths ?? {};
const { clips, errorNote } = JSON.parse(document.getElementById("audio-sources").textContent);

// Loading a visible player's header reveals a failure before anyone presses play.
const visibilityObserver = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting) target.preload = "metadata";
});

function attachSource(audio, key) {
  const url = clips[key] ?? localPaths[key];
  audio.dataset.errorNote = errorNote;
  if (!url) return showErrorNote(audio);
  audio.src = url;
  visibilityObserver.observe(audio);
}

for (const audio of document.querySelectorAll("audio[data-key]")) attachSource(audio, audio.dataset.key);
