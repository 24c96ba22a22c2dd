// The page that lists jobs.

import { call, spendSince } from "./api.js";
import { badge, empty, fill, h, prose, table, tabs, tile } from "./dom.js";
import { ago, counted, dollars, hoursBack, moment, place } from "./format.js";
import { saving, span, sum, tally, tone } from "./format.js";

const PAGE = 50;
const FAILURES = ["", "_SETUP", "_PRECHECKS", "_NO_RESOURCE", "_CONTROLLER"];
const VIEWS = {
  All: [],
  Active: [["unfinished", "1"]],
  Running: [["statuses", "RUNNING"]],
  Succeeded: [["statuses", "SUCCEEDED"]],
  Failed: FAILURES.map((kind) => ["statuses", `FAILED${kind}`]),
  Cancelled: [["statuses", "CANCELLED"]],
};
const isFolded = (job) => Boolean(job.sweep?.statuses);
const ofOne = (cell) => (job) => (isFolded(job) ? "" : cell(job));
const COLUMNS = [
  ["ID", idCell, "id"],
  ["Name", nameCell, "name"],
  ["Status", statusCell, "status"],
  ["User", (job) => job.user],
  ["Place", ofOne((job) => job.place && place(job.place))],
  ["Submitted", (job) => h("span", { title: moment(job.submitted_at) }, ago(job.submitted_at))],
  ["Duration", ofOne((job) => span(job.started_at, job.ended_at)), "number"],
  ["Recoveries", ofOne((job) => job.recoveries || null), "number"],
  ["Cost", ofOne((job) => (job.cost ? dollars(job.cost) : null)), "number"],
];

export function jobsPage(shared, { query }) {
  const [tiles, views, list] = [h(".tiles"), h(""), h("")];
  let limit = PAGE;

  function filter(name, value) {
    value ? query.set(name, value) : query.delete(name);
    history.replaceState(null, "", `#/jobs?${query}`);
    limit = PAGE;
    shared.refresh();
  }

  function field(name, placeholder) {
    const oninput = ({ target }) => filter(name, target.value.trim());
    const value = query.get(name) ?? "";
    return h(`input.${name}`, {
      type: "search",
      placeholder,
      ariaLabel: placeholder,
      value,
      oninput,
    });
  }

  function showMore() {
    limit += PAGE;
    shared.refresh();
  }

  async function refresh() {
    const view = Object.hasOwn(VIEWS, query.get("view")) ? query.get("view") : "All";
    const typed = [...query].filter(([name]) => ["search", "user", "infra"].includes(name));
    const sweep = query.get("sweep");
    const wanted = [
      ...VIEWS[view],
      ...typed.map(([name, text]) => [name, name === "infra" ? anywhereIn(text) : text]),
      ["limit", limit],
      sweep ? ["sweep", sweep] : ["fold", "1"],
    ];
    const [jobs, spend] = await Promise.all([
      call(`/v1/jobs?${new URLSearchParams(wanted)}`),
      spendSince(hoursBack(23)),
    ]);
    fill(tiles, summary(shared.overview, spend));
    fill(
      views,
      tabs(Object.keys(VIEWS), view, (label) => filter("view", label)),
    );
    fill(
      list,
      jobs.length ? table(COLUMNS, jobs, linkTo) : emptyList(view !== "All" || typed.length),
      jobs.length === limit && h(".more", h("button", { onclick: showMore }, "Show more")),
    );
  }

  const fields = [
    field("search", "Search by name"),
    field("user", "User"),
    field("infra", "Place"),
  ];
  const title = query.has("sweep") ? `Sweep from job ${query.get("sweep")}` : "Jobs";
  const element = h(
    "",
    h("h1", title),
    tiles,
    h(".card", h(".card-head", views, h(".fields", fields)), list),
  );
  return { title, element, refresh };
}

/** A pattern for any part of a place, which the table shows without its region. */
function anywhereIn(text) {
  return `*${text.replace(/^k8s/i, "kubernetes").replaceAll("/", "*")}*`;
}

function summary({ statuses, machines, dollars_per_hour: rate, on_demand_per_hour: full }, spend) {
  const waiting = ["PENDING", "STARTING", "RECOVERING"].filter((status) => statuses[status]);
  const [spent, onDemand] = [sum(spend, (s) => s.dollars), sum(spend, (s) => s.on_demand)];
  const less = (cost, other) => saving(cost, other) && `${saving(cost, other)} less than on demand`;
  return [
    tile("Running", statuses.RUNNING ?? 0, `${counted(machines, "machine")} in use`),
    tile(
      "Waiting",
      sum(waiting, (status) => statuses[status]),
      tally(waiting.map((status) => [status, statuses[status]])),
    ),
    tile("Cost per hour", dollars(rate), less(rate, full)),
    tile("Last 24 hours", dollars(spent), less(spent, onDemand)),
  ];
}

function linkTo(job) {
  return isFolded(job) ? `#/jobs?sweep=${job.sweep.first_id}` : `#/jobs/${job.id}`;
}

function idCell(job) {
  return isFolded(job)
    ? `${job.sweep.first_id}–${job.sweep.first_id + job.sweep.size - 1}`
    : job.id;
}

function nameCell(job) {
  const [task] = job.tasks;
  const point = Object.entries(job.sweep?.variables ?? {}).map((pair) => pair.join("="));
  let detail = `${task.num_nodes} × ${task.resources}`;
  if (job.tasks.length > 1) detail = counted(job.tasks.length, "task");
  if (isFolded(job)) detail = `Sweep of ${counted(job.sweep.size, "job")} · ${detail}`;
  else if (point.length) detail = point.join(" ");
  return [h("a", { href: linkTo(job), title: job.name }, job.name), h("small", detail)];
}

function statusCell(job) {
  if (!isFolded(job)) {
    const showReason = job.reason && !["SUCCEEDED", "CANCELLED"].includes(job.status);
    return [badge(job.status), showReason && h("small", { title: job.reason }, prose(job.reason))];
  }
  const counts = Object.entries(job.sweep.statuses).reverse();
  const part = ([status, count]) => h(`span.${tone(status)}`, { style: { flexGrow: count } });
  const words = tally(counts);
  return [h(".shares", counts.map(part)), h("small", { title: words }, words)];
}

function emptyList(isFiltered) {
  if (isFiltered) return empty("No job matches", "Try other filters.");
  return empty("No jobs yet", "Submit one with ", h("code", "jobsctl submit job.yaml"), ".");
}
