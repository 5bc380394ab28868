// Runs on the browser's audio thread, and hands the page a chunk of samples about ten times a second.
class Capture extends AudioWorkletProcessor {
  chunk = new Int16Array(4096);
  filled = 0;

  process([[samples = []]]) {
    for (const sample of samples) {
      this.chunk[this.filled++] = 32767 * Math.max(-1, Math.min(1, sample));
      if (this.filled === this.chunk.length) {
        this.port.postMessage(this.chunk);
        this.filled = 0;
      }
    }
    return true;
  }
}

registerProcessor("capture", Capture);
