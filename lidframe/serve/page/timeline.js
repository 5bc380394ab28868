// A recording's segments as a slider that follows and controls its player.
import { createElement } from "./dom.js";
import { getLanguageName } from "./languages.js";
import { togglePlayback } from "./player.js";

const STEP_SECONDS = 5;

export const formatTime = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

export function playFrom(player, seconds) {
  if (player.hidden) return; // it can't be played, and a note says so
  player.currentTime = seconds;
  if (player.paused) togglePlayback(player);
}

export function createTimeline(segments, duration, player, applyColour) {
  const toPercentage = (seconds) => `${(100 * seconds) / duration}%`;
  const timeline = createElement("div", {
    className: "timeline",
    role: "slider",
    tabIndex: 0,
    ariaLabel: "Position in the recording",
    ariaValueMin: 0,
    ariaValueMax: duration,
  });
  for (const { start, end, language } of segments) {
    const name = getLanguageName(language);
    const block = applyColour(createElement("div", { title: name }, name), language);
    Object.assign(block.style, { left: toPercentage(start), width: toPercentage(end - start) });
    timeline.append(block);
  }

  function showPosition() {
    const now = player.currentTime;
    const segment = segments.find(({ start, end }) => start <= now && now < end);
    timeline.style.setProperty("--played", toPercentage(now));
    timeline.ariaValueNow = now;
    timeline.ariaValueText = `${formatTime(now)}, ${segment ? getLanguageName(segment.language) : "no speech"}`;
  }
  showPosition();
  player.addEventListener("timeupdate", showPosition);
  timeline.onclick = ({ clientX }) => {
    const { left, width } = timeline.getBoundingClientRect();
    playFrom(player, ((clientX - left) / width) * duration);
  };
  timeline.onkeydown = (event) => {
    if (player.hidden) return;
    const [backward, forward] = [player.currentTime - STEP_SECONDS, player.currentTime + STEP_SECONDS];
    const moves = { ArrowLeft: backward, ArrowDown: backward, ArrowRight: forward, ArrowUp: forward, Home: 0, End: duration };
    if (event.key in moves) player.currentTime = Math.max(moves[event.key], 0);
    else if (event.key === " " || event.key === "Enter") togglePlayback(player);
    else return;
    event.preventDefault();
  };
  return timeline;
}
