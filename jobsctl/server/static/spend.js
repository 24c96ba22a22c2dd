// The page of spend: what jobs have cost over time, compared with on-demand prices.

import { spendSince } from "./api.js";
import { card, empty, fill, h, table, tabs, tile } from "./dom.js";
import { dollars, hoursBack, moment, saving, sum } from "./format.js";

const RANGES = { "24 hours": 24, "7 days": 7, "30 days": 30, "90 days": 90 }; // columns in each

export function spendPage(shared) {
  const [ranges, body] = [h(""), h("")];
  let range = "30 days";

  function choose(label) {
    range = label;
    shared.refresh();
  }

  async function refresh() {
    const hourly = range.endsWith("hours");
    const starts = periods(RANGES[range], hourly);
    const rows = await spendSince(starts[0]);
    const all = total(rows);
    const users = [...Map.groupBy(rows, (row) => row.user)].map(([user, own]) => ({
      user,
      ...total(own),
    }));
    const saved = saving(all.dollars, all.onDemand);
    fill(ranges, tabs(Object.keys(RANGES), range, choose));
    fill(
      body,
      h(
        ".tiles",
        tile("Spent", dollars(all.dollars), `in ${range}`),
        tile("On demand", dollars(all.onDemand), "for the same machine hours"),
        tile(
          "Saved",
          dollars(all.onDemand - all.dollars),
          saved && `${saved} of the on-demand price`,
        ),
        tile("Cost per hour", dollars(shared.overview.dollars_per_hour), "right now"),
      ),
      rows.length
        ? [
            card(hourly ? "By hour" : "By day", legend(), columns(rows, starts, hourly)),
            card("By user", null, userTable(users, all)),
          ]
        : h(".card", empty("Nothing was spent", "Machines with no known price are not counted.")),
    );
  }

  return { title: "Spend", element: h("", h(".heading", h("h1", "Spend"), ranges), body), refresh };
}

function total(rows) {
  return { dollars: sum(rows, (row) => row.dollars), onDemand: sum(rows, (row) => row.on_demand) };
}

/** When each of the last hours or days began. */
function periods(count, hourly) {
  return Array.from({ length: count }, (_, index) => {
    const [date, back] = [new Date(), count - 1 - index];
    if (hourly) return hoursBack(back);
    date.setDate(date.getDate() - back);
    return date.setHours(0, 0, 0, 0) / 1000;
  });
}

function legend() {
  return h(".legend", h("span", h("i.spent"), "Spent"), h("span", h("i.avoided"), "On demand"));
}

function columns(rows, starts, hourly) {
  const byPeriod = Map.groupBy(rows, (row) => starts.findLast((at) => at <= row.hour) ?? starts[0]);
  const totals = starts.map((at) => total(byPeriod.get(at) ?? []));
  const highest = Math.max(...totals.map((each) => Math.max(each.onDemand, each.dollars)), 0.04);
  const unit = 10 ** Math.floor(Math.log10(highest / 4));
  const step = unit * [1, 2, 3, 4, 5, 6, 8, 10].find((factor) => 4 * factor * unit >= highest);
  const height = (amount) => ({ height: `${((25 * amount) / step).toFixed(1)}%` });
  const every = Math.ceil(starts.length / (innerWidth < 900 ? 4 : 8));

  function column({ dollars: spent, onDemand }, index) {
    const when = moment(
      starts[index],
      hourly ? { timeStyle: "short" } : { month: "short", day: "numeric" },
    );
    return h(
      ".column",
      { title: `${when}: ${dollars(spent)}, against ${dollars(onDemand)} on demand` },
      h("i.avoided", { style: height(onDemand) }),
      h("i.spent", { style: height(spent) }),
      (starts.length - 1 - index) % every === 0 && h("span", when),
    );
  }

  const scale = [4, 3, 2, 1, 0].map((line) => h("span", dollars(line * step, step < 1 ? 2 : 0)));
  return h(".chart", h(".scale", scale), h(".plot", totals.map(column)));
}

function userTable(users, all) {
  const share = (each) => ({ width: `${((100 * each.dollars) / all.dollars).toFixed(1)}%` });
  return table(
    [
      ["User", (each) => each.user],
      ["Share", (each) => h(".meter", h("i.spent", { style: share(each) })), "wide"],
      ["Spent", (each) => dollars(each.dollars, 2), "number"],
      ["On demand", (each) => dollars(each.onDemand, 2), "number"],
      ["Saved", (each) => saving(each.dollars, each.onDemand), "number"],
    ],
    users.sort((a, b) => b.dollars - a.dollars),
  );
}
