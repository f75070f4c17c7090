// Everything from the index is written with textContent or value, so it stays text.
const token = /^#token=(.+)/.exec(location.hash)?.[1];
const $ = (selector, within = document) => within.querySelector(selector);
const copyOf = (template) => $(template).content.firstElementChild.cloneNode(true);
let modality;

async function call(path, options = {}) {
  const authorisation = token ? { Authorization: `Bearer ${decodeURIComponent(token)}` } : {};
  const headers = { ...authorisation, ...options.headers };
  const response = await fetch(`api/${path}`, { ...options, headers });
  if (!response.ok) {
    const reason = await response.json().catch(() => ({}));
    throw new Error(reason.error ?? `The request failed (${response.status}).`);
  }
  return response;
}
const get = async (path) => (await call(path)).json();
const post = async (path, body, headers) => (await call(path, { method: "POST", body, headers })).json();
const relabel = (change) => post("labels", JSON.stringify(change), { "Content-Type": "application/json" });

// Runs a handler, and shows its message or its error.
const reporting = (work) => async (event) => {
  event?.preventDefault();
  const message = $("#message");
  message.className = "";
  message.textContent = "Working…";
  try {
    message.textContent = (await work(event)) ?? "";
  } catch (error) {
    message.className = "error";
    message.textContent = error.message;
  }
};

async function showPicture(content, id) {
  try {
    const picture = new Image();
    picture.alt = id;
    picture.src = URL.createObjectURL(await (await call(`preview?${new URLSearchParams({ id })}`)).blob());
    picture.onload = () => URL.revokeObjectURL(picture.src);
    content.replaceChildren(picture);
  } catch {
    content.textContent = "The original is gone.";
  }
}

function card(item, withScore) {
  const figure = copyOf("#card");
  const name = item.id.split(/[\\/]/).pop();
  figure.title = item.id;
  $(".id", figure).textContent = name;
  $(".score", figure).textContent = withScore ? item.score.toFixed(2) : "";
  $(".content", figure).textContent = item.text ?? name;
  if (modality === "image") showPicture($(".content", figure), item.id);
  const label = $("input", figure);
  label.value = item.label ?? "";
  label.onchange = reporting(async () => {
    await relabel({ label: label.value, ids: [item.id] });
    return `Saved the label of ${name}.`;
  });
  return figure;
}

async function search(query) {
  if (!query) return;
  const { results } = await post("search?k=16", query);
  const vote = await post("classify", query).then((r) => r.predictions[0], () => null);
  $("#verdict").textContent = vote
    ? `Most likely ${vote.label} (${Math.round(100 * vote.confidence)}%)`
    : "Nearest items";
  $("#results").replaceChildren(...results.map((item) => card(item, true)));
}

function clusterSection(cluster) {
  const section = copyOf("#cluster");
  const labels = Object.entries(cluster.labels).sort((a, b) => b[1] - a[1]).slice(0, 3);
  $("h3", section).textContent = `Cluster ${cluster.number}: ${cluster.size.toLocaleString()} items`;
  $(".labels", section).textContent = labels.map(([name, count]) => `${name} ${count}`).join(", ");
  $(".cards", section).append(...cluster.typical.map((item) => card(item, false)));
  $("form", section).onsubmit = reporting(async () => {
    const label = $("form input", section).value;
    const { count } = await relabel({ label, cluster: cluster.number, grouping: cluster.grouping });
    showClusters(await get("clusters"));
    return `Labelled ${count} items.`;
  });
  return section;
}

function showClusters({ clusters }) {
  $("#clusters").replaceChildren(...clusters.map(clusterSection));
}

$("#file").onchange = reporting(() => search($("#file").files[0]));
$("#ask").onsubmit = reporting(() => search($("#text").value));
$("#group").onsubmit = reporting(async () => {
  const count = $("#count").value;
  showClusters(await post(count ? `clusters?${new URLSearchParams({ count })}` : "clusters"));
});
$("#undo").onclick = reporting(async () => {
  const { count } = await post("undo");
  $("#results").replaceChildren();
  $("#verdict").textContent = "";
  showClusters(await get("clusters"));
  return `${count} items have their earlier label again.`;
});
document.ondragover = (event) => event.preventDefault();
document.ondrop = reporting((event) => search(event.dataTransfer.files[0]));
window.onhashchange = () => location.reload();

reporting(async () => {
  const index = await get("index");
  document.body.className = modality = index.modality;
  $("#name").textContent = index.name;
  $("#about").textContent = `${index.total.toLocaleString()} ${modality} items`;
  $(modality === "text" ? "#ask" : "#drop").hidden = false;
  showClusters(await get("clusters"));
})();
