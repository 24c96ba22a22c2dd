// The chart of a job's attempts over time, with a lane for each zone that it ran in.

import { h } from "./dom.js";
import { duration, moment, now, place } from "./format.js";

const KINDS = { waiting: "Waiting", setup: "Set-up", working: "Running", lost: "Lost" };
const STEPS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const MAX_TICKS = 9;
const MAX_DOTS = 70;

export function legend() {
  const kinds = Object.entries({ ...KINDS, checkpoint: "Checkpoint" });
  return h(
    ".legend",
    kinds.map(([kind, label]) => h("span", h(`i.${kind}`), label)),
  );
}

export function timeline(job, events) {
  const [start, end] = [job.submitted_at, Math.max(job.ended_at ?? now(), job.submitted_at + 1)];
  const percent = (seconds) => `${((100 * seconds) / (end - start)).toFixed(2)}%`;
  const saves = events.filter((event) => event.kind === "CheckpointSaved");

  function bar(kind, from, to, detail) {
    const style = { left: percent(from - start), width: percent(to - from) };
    const title = `${KINDS[kind]} for ${duration(to - from)}${detail ? `: ${detail}` : ""}`;
    return to > from && h(`i.bar.${kind}`, { style, title });
  }

  function mark(kind, at, title) {
    return h(`i.mark.${kind}`, { style: { left: percent(at - start) }, title });
  }

  function barsOf(attempt) {
    const over = attempt.ended_at ?? end;
    const running = attempt.running_at ?? over;
    const own = saves.filter(
      ({ data }) => data.task === attempt.task && data.attempt === attempt.number,
    );
    const wasCut = ["lost", "failed"].includes(attempt.cause);
    const written = own.at(-1)?.data.at ?? own.at(-1)?.at ?? running;
    const kept = wasCut ? Math.min(written, over) : over;
    return [
      bar("setup", attempt.started_at, running),
      bar("working", running, over, `attempt ${attempt.number}`),
      bar("lost", kept, over, "work since the last checkpoint"),
      spaced(own, (end - start) / MAX_DOTS).map((save) =>
        mark("checkpoint", Math.min(save.data.at ?? save.at, over), save.message),
      ),
      wasCut && mark("cut", over, attempt.reason),
    ];
  }

  const whyWaiting = (from, to) =>
    events.findLast((e) => e.kind === "CapacityAwaited" && from <= e.at && e.at <= to)?.data.reason;
  const laneOf = (a) =>
    (job.tasks.length > 1 ? `${job.tasks[a.task].name}: ` : "") + place(a.place);
  const lanes = [
    [
      "Waiting",
      gaps(job.attempts, start, end).map((gap) => bar("waiting", ...gap, whyWaiting(...gap))),
    ],
    ...[...Map.groupBy(job.attempts, laneOf)].map(([name, attempts]) => [
      name,
      attempts.map(barsOf),
    ]),
  ];
  const axis = ticks(start, end).map(([at, label]) =>
    h("span", { style: { left: percent(at - start) } }, label),
  );
  return h(
    ".timeline",
    lanes.map(([name, bars]) => [h(".lane-name", { title: name }, name), h(".lane", bars)]),
    h(""),
    h(".axis", axis),
  );
}

/** Keeps only the last event in each interval of that many seconds. */
function spaced(events, seconds) {
  return [...new Map(events.map((event) => [Math.floor(event.at / seconds), event])).values()];
}

/** Returns the intervals in which no attempt ran. */
function gaps(attempts, start, end) {
  const found = [];
  let covered = start;
  for (const attempt of attempts.toSorted((a, b) => a.started_at - b.started_at)) {
    found.push([covered, attempt.started_at]);
    covered = Math.max(covered, attempt.ended_at ?? end);
  }
  return [...found, [covered, end]];
}

/** Returns the axis labels, at round times in the browser's time zone. */
function ticks(start, end) {
  const least = (end - start) / MAX_TICKS;
  const step = STEPS.find((seconds) => seconds >= least) ?? Math.ceil(least / 86400) * 86400;
  const zone = new Date(start * 1000).getTimezoneOffset() * 60;
  const found = [];
  for (let at = Math.ceil((start - zone) / step) * step + zone; at < end; at += step) {
    const isMidnight = (at - zone) % 86400 === 0;
    const time = { timeStyle: step < 60 ? "medium" : "short" };
    found.push([at, moment(at, isMidnight ? { month: "short", day: "numeric" } : time)]);
  }
  return found;
}
