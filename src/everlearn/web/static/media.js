// Show an item or a query: its text, its picture once that is near the screen, or a play button.
import { request } from "./api.js";
import { index } from "./app.js";
import { element, shortName, withKey } from "./dom.js";

const whenNear = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      whenNear.unobserve(target);
      target.load();
    }
  },
  { rootMargin: "300px" },
);

// By fetch, since an img or audio element could not send the token.
async function previewAddress({ id, file }) {
  const source = file ? { body: file } : { query: { id } };
  const response = await request("preview", { ...source, priority: "low" });
  return URL.createObjectURL(await response.blob());
}

const missing = ({ file }) =>
  element("span.quiet", {}, file ? "No preview" : "The original cannot be found");

function picture(source, name) {
  const image = element("img", { alt: name, draggable: false });
  const content = element("div.content.picture");
  image.onload = () => URL.revokeObjectURL(image.src);
  content.load = () =>
    previewAddress(source).then(
      (src) => content.append(Object.assign(image, { src })),
      () => content.append(missing(source)),
    );
  whenNear.observe(content);
  return content;
}

const player = document.body.appendChild(element("audio"));
let playing; // the button

function stop() {
  player.pause();
  URL.revokeObjectURL(player.src);
  if (playing) playing.firstChild.textContent = "Play";
  playing = null;
}
player.onended = stop;
document.addEventListener("arrive", stop);

function clip(source) {
  const button = withKey(element("button", {}, "Play"), "p");
  button.onclick = async () => {
    const wasPlaying = playing === button;
    stop();
    if (wasPlaying) return;
    (playing = button).firstChild.textContent = "Stop";
    const src = await previewAddress(source).catch(() => button.replaceWith(missing(source)));
    if (src && playing === button)
      Object.assign(player, { src })
        .play()
        .catch(() => {});
  };
  return element("div.content.clip", {}, button);
}

// `source` is an item, or a query as {file} or {text}.
export function contentOf(source) {
  const name = source.file?.name ?? shortName(source.id ?? "");
  if (index.modality === "image") return picture(source, name);
  if (index.modality === "audio") return clip(source);
  return element("div.content.words", {}, source.text ?? name);
}
