// Start the page.
import { ask, write } from "./api.js";
import { arrive, go, index, refresh, views } from "./app.js";
import { $, $$, counted } from "./dom.js";
import "./keys.js";
import { reporting } from "./messages.js";
import * as audit from "./views/audit.js";
import * as browse from "./views/browse.js";
import * as groups from "./views/groups.js";
import * as map from "./views/map.js";
import * as search from "./views/search.js";
import * as suggest from "./views/suggest.js";

Object.assign(views, { browse, groups, suggest, audit, map, search });

for (const tab of $$("nav button")) tab.onclick = () => go({ view: tab.dataset.view });
$("#failure button").onclick = refresh;
$("#undo").onclick = reporting(async () => {
  const { count } = await write("undo").finally(refresh);
  return `Took back the last labelling, of ${counted(count, "item")}.`;
});

// Another tab or program may have changed the index meanwhile.
addEventListener("focus", async () => {
  const { revision } = await ask("index").catch(() => index);
  if (revision !== index.revision) refresh();
});
addEventListener("popstate", arrive);
addEventListener("hashchange", () => location.reload());
arrive();
