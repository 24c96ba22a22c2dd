// The view that streams a job's output, much as a terminal would show it.

import { follow } from "./api.js";
import { card, h } from "./dom.js";

const MAX_LINES = 2000;
const MAX_LINE = 10000;
const ESCAPES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

export function logView(job, signal) {
  const lines = h(".log", { tabIndex: 0 });
  const offsets = new Map();
  const unfinished = new Map(); // by source: a line's element, and its text so far
  let heading = null; // tasks and attempts may overlap, so one can come again

  function add({ task, attempt, rank, end, data }) {
    const source = [task, attempt, rank].join();
    offsets.set(source, [task, attempt, rank, end]);
    const title = `${job.tasks.length > 1 ? `${job.tasks[task].name}, attempt` : "Attempt"} ${attempt}`;
    if (data && title !== heading) {
      heading = title;
      lines.append(h(".divider", title));
    }
    for (const piece of data.match(/.*?\n|.+/gs)?.slice(-MAX_LINES) ?? []) {
      const dataset = job.tasks[task].num_nodes > 1 ? { rank } : {};
      const [line, before] = unfinished.get(source) ?? [lines.appendChild(h("", { dataset })), ""];
      const text = (before + piece).slice(-MAX_LINE);
      // A progress bar redraws its line after a carriage return.
      line.textContent = text
        .replace(ESCAPES, "")
        .replace(/[\r\n]+$/, "")
        .split("\r")
        .at(-1);
      piece.endsWith("\n") ? unfinished.delete(source) : unfinished.set(source, [line, text]);
    }
  }

  function onChunks(chunks) {
    const wasAtEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 40;
    chunks.forEach(add);
    for (let extra = lines.childElementCount - MAX_LINES; extra > 0; extra--)
      lines.firstChild.remove();
    if (wasAtEnd) lines.scrollTop = lines.scrollHeight;
  }

  function resume() {
    const from = offsets.size ? { offsets: [...offsets.values()] } : { tail: MAX_LINES };
    return { path: `/v1/jobs/${job.id}/logs`, body: { follow: true, ...from } };
  }

  follow(resume, onChunks, signal).catch((error) =>
    lines.replaceChildren(h(".divider", error.message)),
  );
  return card("Output", h("code.muted", `jobsctl logs ${job.id}`), lines);
}
