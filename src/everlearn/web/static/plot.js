// Points on a canvas, and a round brush that selects them by pointer or by keyboard.
import { select, selected, selectOnly } from "./selection.js";

const MARGIN = 14;
const INK = "#172033";
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// `size` is the input that holds the brush's radius. `onPicked` runs at the end of each stroke.
export function createPlot(canvas, size, onPicked) {
  const pen = canvas.getContext("2d");
  let points = [];
  let brush; // [x, y] in CSS pixels

  function placed() {
    const [width, height] = [canvas.clientWidth - 2 * MARGIN, canvas.clientHeight - 2 * MARGIN];
    return points.map((point) => [point, MARGIN + point.x * width, MARGIN + point.y * height]);
  }

  function circle(x, y, radius) {
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
  }

  function draw() {
    if (!canvas.clientWidth) return;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.strokeStyle = INK;
    const radius = Math.min(6, Math.max(2, canvas.clientWidth / 5 / Math.sqrt(points.length)));
    for (const [point, x, y] of placed()) {
      pen.globalAlpha = selected.has(point.id) ? 1 : selected.size ? 0.4 : 0.85;
      pen.fillStyle = point.colour;
      circle(x, y, radius);
      pen.fill();
      if (selected.has(point.id)) pen.stroke();
    }
    if (!brush) return;
    pen.globalAlpha = 1;
    circle(...brush, size.valueAsNumber);
    pen.stroke();
  }

  function paint(isAdding) {
    const under = placed().filter(
      ([, x, y]) => Math.hypot(x - brush[0], y - brush[1]) <= size.valueAsNumber,
    );
    (isAdding ? select : selectOnly)(under.map(([{ id }]) => id));
  }

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    brush = [event.offsetX, event.offsetY];
    paint(event.shiftKey);
  };
  canvas.onpointermove = (event) => {
    brush = [event.offsetX, event.offsetY];
    canvas.hasPointerCapture(event.pointerId) ? paint(true) : draw();
  };
  canvas.onlostpointercapture = onPicked;
  canvas.onpointerleave = canvas.onblur = () => {
    brush = null;
    draw();
  };
  const centre = () => (brush ??= [canvas.clientWidth / 2, canvas.clientHeight / 2]);
  canvas.onfocus = () => draw(centre());
  canvas.onkeydown = (event) => {
    const limits = [canvas.clientWidth, canvas.clientHeight];
    const moved = (at, axis) => at + (STEPS[event.key][axis] * size.valueAsNumber) / 2;
    centre();
    if (event.key in STEPS)
      brush = brush.map((at, axis) => Math.max(0, Math.min(limits[axis], moved(at, axis))));
    else if (event.key === "+" || event.key === "=") size.stepUp();
    else if (event.key === "-") size.stepDown();
    else if (event.key === " ") {
      paint(event.shiftKey);
      onPicked();
    } else return;
    event.preventDefault();
    draw();
  };
  document.addEventListener("selected", draw);
  new ResizeObserver(draw).observe(canvas);

  return {
    show(given) {
      points = given.toSorted((a, b) => b.isPlain - a.isPlain); // coloured ones on top
      draw();
    },
  };
}
