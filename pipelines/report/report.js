const $ = (id) => document.getElementById(id);
const captures = JSON.parse($("data").textContent);
const brief = (value) => String(Number(value.toPrecision(4)));
let capture, planes, timer, picked = [];

// Planes are stored as the square root of their share of the cube's largest value.
const valueOf = (code) => (code / 255) ** 2 * capture.top;

async function decode(source) {
  const image = new Image();
  image.src = source;
  await image.decode();
  const context = new OffscreenCanvas(image.width, image.height).getContext("2d");
  context.drawImage(image, 0, 0);
  return context.getImageData(0, 0, image.width, image.height).data.filter((_, i) => i % 4 === 0);
}

function chart(svg, curves, yLabel) {
  svg.replaceChildren();
  const add = (tag, attributes, text = "") => {
    const element = document.createElementNS(svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    svg.append(element);
  };
  const points = curves.flatMap((curve) => curve.points);
  if (!points.length) return;
  const range = (axis) => {
    const values = points.map((point) => point[axis]);
    const least = Math.min(...values), most = Math.max(...values);
    return most > least ? [least, most] : [least - 1, most + 1];
  };
  const [x0, x1] = range(0), [y0, y1] = range(1);
  const x = (value) => 62 + ((value - x0) / (x1 - x0)) * 318;
  const y = (value) => 300 - ((value - y0) / (y1 - y0)) * 286;
  for (let tick = 0; tick <= 4; tick++) {
    const level = y0 + ((y1 - y0) * tick) / 4, at = x0 + ((x1 - x0) * tick) / 4;
    add("line", { x1: 62, x2: 380, y1: y(level), y2: y(level), stroke: "#dde2e7" });
    add("text", { x: 56, y: y(level) + 4, "text-anchor": "end" }, yLabel(level));
    add("text", { x: x(at), y: 320, "text-anchor": "middle" }, brief(at));
  }
  for (const { points, colour } of curves) {
    const path = [points[0], ...points].map(([a, b]) => `${x(a)},${y(b)}`).join(" ");
    const width = points.length > 1 ? 2 : 6;
    add("polyline", { points: path, fill: "none", stroke: colour, "stroke-width": width, "stroke-linecap": "round" });
  }
}

function drawPlane() {
  const index = Number($("slider").value), [rows, columns] = capture.size;
  const image = new ImageData(columns, rows), gamma = capture.video ? 1 : 1 / 2.2;
  const shades = Array.from({ length: 256 }, (_, code) => 255 * (valueOf(code) / capture.white) ** gamma);
  image.data.fill(255);
  planes[index].forEach((code, i) => image.data.fill(shades[code], 4 * i, 4 * i + 3));
  $("plane").getContext("2d").putImageData(image, 0, 0);
  $("position").value = `${brief(capture.axis[index])} ${capture.unit}`;
}

function pick(row, column) {
  const colours = ["#c0392b", "#1f6fb2", "#2e8b57"];
  picked = [[row, column], ...picked].slice(0, colours.length);
  const curves = picked.map(([y, x], index) => ({
    colour: colours[index],
    points: planes.map((plane, p) => [capture.axis[p], valueOf(plane[y * capture.size[1] + x])]),
  }));
  chart($("spectrum"), curves, (value) => String(Number(value.toPrecision(3))));
  $("picked").textContent =
    `Red: row ${row * capture.stride}, column ${column * capture.stride}, by ${capture.unit}. Click a picture for another.`;
}

function play(on) {
  clearInterval(timer);
  timer = on && setInterval(() => {
    $("slider").value = (Number($("slider").value) + 1) % planes.length;
    drawPlane();
  }, 125);
  $("play").textContent = on ? "Pause" : "Play";
}

async function show(index) {
  const decoded = await Promise.all(captures[index].planes.map(decode));
  [capture, planes, picked] = [captures[index], decoded, []];
  $("name").textContent = capture.name;
  const flags = capture.flags && `Pixels flagged: ${capture.flags}`;
  const shrunk = capture.stride > 1 && `Shown at 1 pixel in ${capture.stride}`;
  $("about").textContent = [capture.scores, ...Object.values(capture.labels), flags, shrunk].filter(Boolean).join(". ");
  for (const id of ["colour", "snapshot", "residual"]) $(id).src = capture[id];
  $("colour-caption").textContent = capture.video ? "Mean of the frames" : "Colour: true if the bands span the visible";
  $("residual-caption").textContent = `Residual y - Hx, from -${brief(capture.limit)} (blue) to +${brief(capture.limit)} (red)`;
  [$("plane").height, $("plane").width] = capture.size;
  $("slider").max = planes.length - 1;
  $("slider").value = planes.length >> 1;
  drawPlane();
  pick(capture.size[0] >> 1, capture.size[1] >> 1);
  const logged = (name, colour) =>
    capture.curves[name].map((curve) => ({ colour, points: curve.map(([step, value]) => [step, Math.log10(value)]) }));
  chart($("convergence"), [...logged("residual", "#c0392b"), ...logged("change", "#1f6fb2")], (v) => (10 ** v).toExponential(1));
  play(capture.video);
}

$("slider").oninput = () => { play(false); drawPlane(); };
$("play").onclick = () => play(!timer);
$("colour").onclick = $("plane").onclick = (event) => {
  const box = event.target.getBoundingClientRect();
  const at = (share, length) => Math.max(0, Math.min(length - 1, Math.floor(share * length)));
  pick(at((event.clientY - box.top) / box.height, capture.size[0]), at((event.clientX - box.left) / box.width, capture.size[1]));
};
for (const button of document.querySelectorAll("[data-show]")) {
  button.onclick = () => show(button.dataset.show).then(() => $("name").scrollIntoView());
}
show(0);
