// The page of one job: its status, its attempts, its output and its history.

import { allLines, call } from "./api.js";
import { badge, card, confirm, fill, h, prose, table, tile } from "./dom.js";
import { counted, dollars, duration, isFinal, moment, now } from "./format.js";
import { place, saving, span, sum, tone } from "./format.js";
import { logView } from "./logs.js";
import { legend, timeline } from "./timeline.js";

const EVENTS_SHOWN = 300;

export function jobPage(shared, { id, signal }) {
  const [head, tiles, chart, attempts, history] = [h(""), h(".tiles"), h(""), h(""), h(".events")];
  const output = h("");
  let events = [];

  async function refresh() {
    const [job, newEvents] = await Promise.all([
      call(`/v1/jobs/${id}`),
      allLines(`/v1/events?job=${id}&after=${events.at(-1)?.id ?? 0}`),
    ]);
    events = events.concat(newEvents);
    if (!output.firstChild) output.append(logView(job, signal));
    fill(head, heading(job, shared.me), reason(job));
    fill(tiles, figures(job));
    fill(chart, timeline(job, events));
    fill(attempts, job.attempts.length > 0 && card("Attempts", null, attemptTable(job)));
    fill(history, events.slice(-EVENTS_SHOWN).reverse().map(eventLine));
  }

  const element = h(
    "",
    head,
    tiles,
    card("Timeline", legend(), chart),
    h(".columns", output, card("History", null, history)),
    attempts,
  );
  return { title: `Job ${id}`, element, refresh };
}

function heading(job, me) {
  const mayAct = me.role === "admin" || (me.role === "user" && me.user === job.user);
  const resources = job.tasks.map((task) => `${task.num_nodes} × ${task.resources}`);
  const facts = [
    `Job ${job.id}`,
    job.user,
    ...new Set(resources),
    `submitted ${moment(job.submitted_at)}`,
  ];
  return h(
    ".heading",
    h("", h(".title", h("h1", job.name), badge(job.status)), h(".muted", facts.join("  ·  "))),
    mayAct && (isFinal(job.status) ? retryButton(job) : cancelButton(job)),
  );
}

function cancelButton({ id }) {
  const detail = "Its processes are stopped, and its machines are released.";
  const act = () => call("/v1/cancellations", { ids: [id] });
  const onclick = () => confirm(`Cancel job ${id}?`, detail, h("button.danger", "Cancel it"), act);
  return h("button", { onclick }, "Cancel job");
}

function retryButton({ id }) {
  const detail = "A new job starts with the same files, from this one's last checkpoint.";
  const act = async () => {
    location.hash = `#/jobs/${(await call("/v1/retries", { ids: [id] })).job_ids[0]}`;
  };
  const onclick = () => confirm(`Retry job ${id}?`, detail, h("button.primary", "Retry it"), act);
  return h("button", { onclick }, "Retry");
}

function reason(job) {
  if (!job.reason || job.status === "SUCCEEDED") return null;
  const next = Math.min(...job.tasks.map((task) => task.next_try ?? Infinity));
  const tried = job.tasks.flatMap((task) => Object.entries(task.tried));
  return h(
    `.reason.${tone(job.status)}`,
    h("strong", prose(job.reason[0].toUpperCase() + job.reason.slice(1))),
    next < Infinity && h("span.muted", ` · next try in ${duration(next - now())}`),
    tried.length > 0 &&
      h(
        "ul",
        tried.map(([where, why]) => h("li", h("b", place(where)), ` ${why}`)),
      ),
  );
}

function figures(job) {
  const saved = job.cost && saving(job.cost, job.on_demand_cost);
  const savedAt = job.last_checkpoint_at;
  const lost = sum(job.attempts, (attempt) => attempt.seconds_lost ?? 0);
  const nodes = job.tasks.flatMap((task) => task.nodes);
  const restarts =
    job.restarts_on_errors && `${counted(job.restarts_on_errors, "restart")} on errors`;
  return [
    tile(
      "Duration",
      span(job.started_at, job.ended_at) ?? "–",
      counted(job.attempts.length, "attempt"),
    ),
    tile(
      "Recoveries",
      job.recoveries,
      [lost > 0 && `${duration(lost)} lost`, restarts].filter(Boolean).join(", "),
    ),
    tile(
      "Last checkpoint",
      savedAt ? `${duration(Math.max(0, now() - savedAt))} ago` : "None",
      savedAt && moment(savedAt),
    ),
    tile(
      "Cost",
      job.cost === null ? "Unknown" : dollars(job.cost),
      saved && `${saved} less than ${dollars(job.on_demand_cost)} on demand`,
    ),
    tile("Machines", nodes.length, [...new Set(nodes.map((node) => place(node.place)))].join(", ")),
  ];
}

function attemptTable(job) {
  const label = (a) => (job.tasks.length > 1 ? `${job.tasks[a.task].name} ${a.number}` : a.number);
  return table(
    [
      ["#", label, "id"],
      ["Place", (a) => place(a.place)],
      ["Market", (a) => (a.spot ? "Spot" : "On demand")],
      ["Started", (a) => moment(a.started_at)],
      ["End", (a) => prose(a.reason), "prose"],
      ["Duration", (a) => span(a.started_at, a.ended_at), "number"],
      ["Time lost", (a) => (a.seconds_lost ? duration(a.seconds_lost) : null), "number"],
      ["Cost", (a) => (a.cost ? dollars(a.cost) : null), "number"],
    ],
    job.attempts,
  );
}

function eventLine({ at, message }) {
  return h(
    "p",
    h("time", { title: moment(at) }, moment(at, { timeStyle: "medium" })),
    h("span", prose(message)),
  );
}
