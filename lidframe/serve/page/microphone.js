// The microphone as 16-bit samples, at whatever rate the device has.
import { ServerError } from "./api.js";

// If it throws, nothing is left open, and the message says whether the server or the microphone failed.
export async function openMicrophone() {
  if (!navigator.mediaDevices) throw new Error("browsers offer the microphone only on localhost or over HTTPS.");
  const context = new AudioContext();
  let media, capture;
  function close() {
    if (capture) capture.port.onmessage = null;
    for (const track of media?.getTracks() ?? []) track.stop();
    if (context.state !== "closed") context.close();
  }
  try {
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url)).catch(() => {
      throw new ServerError();
    });
    media = await navigator.mediaDevices.getUserMedia({ audio: true });
    capture = new AudioWorkletNode(context, "capture", { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" });
    context.createMediaStreamSource(media).connect(capture);
  } catch (error) {
    close();
    throw error instanceof ServerError ? error : new Error(`the microphone can't be used: ${error.message}`);
  }
  return {
    rate: Math.round(context.sampleRate),
    start(onChunk, onUnplugged) {
      capture.port.onmessage = ({ data }) => onChunk(data);
      media.getTracks()[0].onended = onUnplugged;
    },
    close,
  };
}

// What was said, as a file that the player takes.
export function encodeWav(chunks, rate) {
  const size = chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0);
  const [short, long] = [(...values) => Uint16Array.from(values), (...values) => Uint32Array.from(values)];
  const format = ["fmt ", long(16), short(1, 1), long(rate, 2 * rate), short(2, 16)];
  return new Blob(["RIFF", long(36 + size), "WAVE", ...format, "data", long(size), ...chunks], { type: "audio/wav" });
}
