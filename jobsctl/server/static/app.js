// The dashboard's entry point: routes to a page, and refreshes it whenever any job changes.

import { ApiError, call, follow } from "./api.js";
import { empty, h, prose } from "./dom.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { poolsPage } from "./pools.js";
import { spendPage } from "./spend.js";

const TICK_MS = 5000; // for durations and costs, which change without an event
const main = document.querySelector("main");
const shared = { me: null, overview: null, refresh };
let pageAbort = new AbortController();
let page = null;
let refreshing = false;
let stale = false;

function navigate() {
  pageAbort.abort();
  pageAbort = new AbortController();
  const [path, query] = location.hash.split("?");
  const [, section = "jobs", id] = path.split("/");
  const open = { jobs: /^\d+$/.test(id) ? jobPage : jobsPage, pools: poolsPage, spend: spendPage };
  const make = Object.hasOwn(open, section) ? open[section] : jobsPage;
  page = make(shared, {
    id: Number(id),
    query: new URLSearchParams(query),
    signal: pageAbort.signal,
  });
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  document.title = `${page.title} · jobsctl`;
  main.replaceChildren(page.element);
  refresh();
}

/** Refreshes the page. Calls that come meanwhile are merged into one more refresh. */
async function refresh() {
  stale = true;
  if (refreshing) return;
  refreshing = true;
  while (stale && page && !document.hidden) {
    stale = false;
    const shown = page;
    try {
      await shown.refresh();
      if (shown === page && !shown.element.isConnected) main.replaceChildren(shown.element);
    } catch (error) {
      if (!(error instanceof ApiError)) console.warn(error);
      else if (shown === page) main.replaceChildren(empty(prose(error.message)));
    }
  }
  refreshing = false;
}

function showConnection(state) {
  Object.assign(document.querySelector("#connection"), {
    textContent: state,
    className: state === "Live" ? "live" : "",
  });
}

function signOut() {
  page = null;
  pageAbort.abort();
  onhashchange = null;
  showConnection("Signed out");
  main.replaceChildren(
    empty("You are signed out", "Run ", h("code", "jobsctl dashboard"), " for a new link."),
  );
}

function setUpTheme() {
  const root = document.documentElement;
  root.style.colorScheme = localStorage.getItem("theme") ?? "";
  document.querySelector("#theme").onclick = () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.style.colorScheme = (root.style.colorScheme || system) === "dark" ? "light" : "dark";
    localStorage.setItem("theme", root.style.colorScheme);
  };
}

setUpTheme();
addEventListener("signedout", signOut);
main.onclick = ({ target }) => {
  const link = !target.closest("a") && target.closest("[data-link]")?.dataset.link;
  if (link && getSelection().isCollapsed) location.hash = link;
};
shared.me = await call("/v1/controller");
document.querySelector("#user").textContent = shared.me.user;
onhashchange = navigate;
document.onvisibilitychange = refresh;
setInterval(refresh, TICK_MS);
follow(
  () => ({ path: "/v1/overview" }),
  (overviews) => {
    const isFirst = !shared.overview;
    shared.overview = overviews.at(-1);
    showConnection("Live");
    isFirst ? navigate() : refresh();
  },
  new AbortController().signal,
  () => showConnection("Reconnecting…"),
).catch(console.warn);
