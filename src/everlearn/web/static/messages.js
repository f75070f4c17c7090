// The one message at the foot of the page. It closes by itself, or by its button.
import { $ } from "./dom.js";

const SECONDS = { news: 5, error: 15 };
const message = $("#message");
let timer;

const close = () => (message.hidden = true);
$("button", message).onclick = close;

export function say(text, kind = "news") {
  clearTimeout(timer);
  Object.assign(message, { className: kind, hidden: !text });
  $("span", message).textContent = text ?? "";
  if (kind in SECONDS) timer = setTimeout(close, 1000 * SECONDS[kind]);
}

// An event handler that runs `work`, and shows the message that it returns or its error.
export const reporting = (work) => async (event) => {
  event?.preventDefault();
  const slow = setTimeout(say, 400, "Working…", "working");
  try {
    say(await work(event));
  } catch (error) {
    say(error.message, "error");
  } finally {
    clearTimeout(slow);
  }
};
