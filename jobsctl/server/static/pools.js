// The page that lists pools, and what their workers are doing.

import { call } from "./api.js";
import { badge, card, empty, fill, h, prose, table } from "./dom.js";
import { counted, dollars, place } from "./format.js";

const jobLink = (id) => h("a.job-link", { href: `#/jobs/${id}` }, id);
const COLUMNS = [
  ["Worker", (worker) => worker.id, "id"],
  ["State", (worker) => [badge(worker.state), worker.reason && h("small", prose(worker.reason))]],
  ["Place", (worker) => worker.place && place(worker.place)],
  ["Jobs", (worker) => (worker.jobs.length ? worker.jobs.map(jobLink) : null), "prose"],
  ["Recoveries", (worker) => worker.recoveries || null, "number"],
  ["Cost", (worker) => (worker.cost ? dollars(worker.cost) : null), "number"],
];

export function poolsPage() {
  const list = h("");

  async function refresh() {
    const pools = await call("/v1/pools");
    const advice = ["Keep workers warm with ", h("code", "jobsctl pool apply"), "."];
    fill(list, pools.length ? pools.map(poolCard) : h(".card", empty("No pools", advice)));
  }

  return { title: "Pools", element: h("", h("h1", "Pools"), list), refresh };
}

function poolCard(pool) {
  const { min_workers: least, max_workers: most, running, waiting, trouble, workers } = pool;
  const size = `${least < most ? `${least} to ` : ""}${counted(most, "worker")}`;
  const facts = [size, `${counted(running, "job")} running`, `${waiting} waiting`, pool.user];
  return card(
    pool.name,
    h("span.muted", facts.join("  ·  ")),
    trouble && h(".reason.failed", prose(trouble)),
    workers.length > 0 && table(COLUMNS, workers, (worker) => `#/jobs/${worker.id}`),
  );
}
