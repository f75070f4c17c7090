// The groups, a page at a time, each with its most typical members and a box for its name.
import { ask, write } from "../api.js";
import { go, turnTo } from "../app.js";
import { $, counted, element, showEach, showPagers, withKey } from "../dom.js";
import { labelBox } from "../labels.js";
import { contentOf } from "../media.js";
import { reporting } from "../messages.js";

const PAGE = 12;
const MEMBERS_SHOWN = 4;
const LABELS_SHOWN = 3;
const view = $("#groups");

export async function show({ offset = 0 }, signal) {
  const { clusters } = await ask("clusters", { signal });
  const total = clusters.length;
  if (offset >= total) offset = 0;
  $("h2", view).textContent = total ? counted(total, "group") : "No groups yet";
  const keyOf = (group) => `${group.grouping} ${group.number}`;
  showEach($(".tiles", view), clusters.slice(offset, offset + PAGE), keyOf, createTile);
  showPagers(view, { total, offset }, PAGE, turnTo);
}

function labelsOf({ size, labels }) {
  const counts = Object.entries(labels).sort((a, b) => b[1] - a[1]);
  const unlabelled = counts.reduce((left, [, count]) => left - count, size);
  const part = ([label, count]) => `${label}\u00a0(${count.toLocaleString("en")})`;
  const parts = counts.slice(0, LABELS_SHOWN).map(part);
  if (counts.length > LABELS_SHOWN)
    parts.push(counted(counts.length - LABELS_SHOWN, "other label"));
  if (unlabelled) parts.push(part(["unlabelled", unlabelled]));
  return parts.join(", ");
}

function createTile({ number, grouping }) {
  const name = `Group ${number}`;
  const size = element("span");
  const onclick = () => go({ view: "browse", filter: { cluster: number } });
  const open = withKey(element("button", { onclick }, size), "o");
  const members = element("div.members");
  const labels = element("p.labels.quiet");
  const box = labelBox({ cluster: number, grouping }, name, "Name this group");
  $("input", box).after(element("button", {}, "Save"));
  const heading = element("div.row", {}, element("h3", {}, name), open);
  const tile = element("article.card", { tabIndex: 0 }, heading, members, labels, box);
  const createMember = (item) => Object.assign(contentOf(item), { update() {} });
  tile.update = (group) => {
    size.textContent = `Open all ${group.size.toLocaleString("en")}`;
    labels.textContent = labelsOf(group);
    showEach(members, group.typical.slice(0, MEMBERS_SHOWN), (item) => item.id, createMember);
    box.show("", "");
  };
  return tile;
}

$("#regroup").onsubmit = reporting(async () => {
  const count = $("#count").value;
  const { clusters } = await write("clusters", { query: count ? { count } : {} });
  if (!view.hidden) await turnTo(0);
  return `Found ${counted(clusters.length, "group")}. No label has changed.`;
});
