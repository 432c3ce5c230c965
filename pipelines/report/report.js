const $ = (id) => document.getElementById(id);
const brief = (value) => String(Number(value.toPrecision(4)));
const SCENES = ["colour", "plane", "true-colour", "true-plane", "error"];
const PICTURES = [...SCENES, "snapshot", "residual"];
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#8c6d31"];
const SIGNED = (share) => {
  const [end, depth] = share < 0.5 ? [[33, 102, 172], 1 - 2 * share] : [[178, 24, 43], 2 * share - 1];
  return end.map((part) => 247 + (part - 247) * depth);
};
const GREYS = (share) => Array(3).fill(255 * share);
// Light is shown as a screen expects it. The frames of a video already are.
const LIGHT = (share) => GREYS(share ** (1 / 2.2));
const SHADES = 2048;
const CONFIG = { responsive: true, displayModeBar: false, doubleClick: false, showTips: false };

// The view is the part of the scene that every picture shows. A pick ends before its bottom and right.
let capture, arrays, view, timer, picks = [], count = 0;

async function unpacked({ shape: [planes, rows, columns], top, levels, offset, data }) {
  const bytes = new Blob([Uint8Array.fromBase64(data)]).stream().pipeThrough(new DecompressionStream("deflate"));
  const codes = new Uint8Array(await new Response(bytes).arrayBuffer()), size = codes.length / 2;
  const values = new Float32Array(size), unit = top / levels ** 2;
  for (let i = 0, code = 0; i < size; i++) {
    code += codes[i] + 256 * codes[size + i] - offset;
    values[i] = code < -levels ? NaN : code * Math.abs(code) * unit;
  }
  const plane = (index) => values.subarray(index * rows * columns, (index + 1) * rows * columns);
  return { planes, rows, columns, top, plane };
}

const whiteLevel = () => arrays.cube.top * 2 ** Number($("white").value);
const plainly = (text) => text.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const wholeOf = ({ rows, columns }) => ({ x: [-0.5, columns * capture.stride - 0.5], y: [rows * capture.stride - 0.5, -0.5] });

function pictureLayout(id) {
  const inScene = SCENES.includes(id), range = view ?? wholeOf(inScene ? arrays.cube : arrays.snapshot);
  const axis = (text, span) => ({ title: { text, standoff: 2 }, range: [...span], constrain: "domain", showgrid: false, zeroline: false });
  const marks = inScene ? picks : [];
  return {
    margin: { l: 48, r: 70, t: 8, b: 38 },
    dragmode: inScene || $("drag").value !== "select" ? $("drag").value : "zoom",
    xaxis: axis("Column", range.x),
    yaxis: { ...axis("Row", range.y), scaleanchor: "x" },
    selections: [],
    shapes: marks.map(({ top, bottom, left, right, colour }) =>
      ({ type: "rect", x0: left - 0.5, x1: right - 0.5, y0: top - 0.5, y1: bottom - 0.5, line: { color: colour, width: 3 } })),
    annotations: marks.map(({ top, right, number, colour }) =>
      ({ x: right - 0.5, y: top - 0.5, text: String(number), ax: 14, ay: -14, arrowcolor: colour, bgcolor: colour, font: { color: "#fff" } })),
  };
}

// Plotly's own heat maps take a second at this size. So a map is an image, and its bar belongs to an
// empty trace, which also lets Plotly draw a box for picking.
function drawPicture(id, caption, { source, marker = {}, valueAt }) {
  const plot = $(id), isNew = !plot.data;
  const image = { type: "image", source, x0: 0, y0: 0, dx: capture.stride, dy: capture.stride, hoverinfo: "none" };
  $(`${id}-caption`).textContent = caption;
  plot.valueAt = valueAt;
  Plotly.react(plot, [image, { x: [null], y: [null], mode: "markers", marker, showlegend: false }], pictureLayout(id), CONFIG);
  if (isNew) listenTo(plot);
}

function heatmap(values, { rows, columns }, cmin, cmax, colourOf, percent = false) {
  const image = new ImageData(columns, rows), pixels = new Uint32Array(image.data.buffer), gain = SHADES / (cmax - cmin);
  const shades = Array.from({ length: SHADES + 1 }, (_, shade) => [...colourOf(shade / SHADES), 255]);
  const table = new Uint32Array(new Uint8ClampedArray(shades.flat()).buffer);
  for (let i = 0; i < pixels.length; i++) pixels[i] = table[Math.round(Math.max(0, Math.min(SHADES, (values[i] - cmin) * gain)))];
  const canvas = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const colorscale = [0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1].map((share) => [share, `rgb(${colourOf(share).map(Math.round)})`]);
  const colorbar = { thickness: 10, outlinewidth: 0, xpad: 2, tickformat: percent ? "~%" : "~g" };
  const valueAt = (row, column) => {
    const value = values[Math.floor(row / capture.stride) * columns + Math.floor(column / capture.stride)];
    return Number.isNaN(value) ? "no data" : percent ? `${brief(100 * value)}%` : brief(value);
  };
  return { source: canvas.toDataURL(), marker: { color: [cmin], cmin, cmax, colorscale, colorbar }, valueAt };
}

function drawPlanes() {
  const index = Number($("slider").value), white = whiteLevel(), { cube, truth } = arrays;
  const values = cube.plane(index), name = `${brief(capture.axis[index])} ${capture.unit}`;
  const label = capture.unit === "frame" ? `frame ${index}` : name, scale = capture.video ? GREYS : LIGHT;
  let over = 0;
  for (let i = 0; i < values.length; i++) if (values[i] > white * 1.000001) over++;
  $("position").value = label;
  $("clipped").value = `${brief(white)}; ${over ? `${((100 * over) / values.length).toPrecision(2)}%` : "none"} clipped`;
  drawPicture("plane", `Result, ${label}`, heatmap(values, cube, 0, white, scale));
  if (!truth) return;
  const due = truth.plane(index), errors = values.map((value, i) => value - due[i]);
  drawPicture("true-plane", `Truth, ${label}`, heatmap(due, cube, 0, white, scale));
  drawPicture("error", `Result less truth, ${label}`, heatmap(errors, cube, -white / 5, white / 5, SIGNED));
}

function meansOver({ top, bottom, left, right }, { planes, columns, plane }) {
  const cell = (pixel) => Math.floor(pixel / capture.stride);
  return Array.from({ length: planes }, (_, index) => {
    const values = plane(index);
    let sum = 0, known = 0;
    for (let row = cell(top); row <= cell(bottom - 1); row++) {
      for (const value of values.subarray(row * columns + cell(left), row * columns + cell(right - 1) + 1)) {
        if (!Number.isNaN(value)) [sum, known] = [sum + value, known + 1];
      }
    }
    return sum / known;
  });
}

function drawPicks() {
  const curves = picks.flatMap((pick) => [["cube", "solid", ""], ["truth", "dot", ", truth"]]
    .filter(([name]) => arrays[name])
    .map(([name, dash, suffix]) =>
      ({ x: capture.axis, y: meansOver(pick, arrays[name]), name: pick.number + suffix, mode: "lines", line: { color: pick.colour, dash } })));
  const along = { nm: "Wavelength (nm)", s: "Time (s)", frame: "Frame" }[capture.unit];
  Plotly.react("spectrum", curves, {
    margin: { l: 56, r: 10, t: 8, b: 42 }, showlegend: false, hovermode: "x unified", dragmode: false,
    xaxis: { title: { text: along } },
    yaxis: { title: { text: `Value (${plainly(capture.units) || "the scene's units"})` }, rangemode: "tozero" },
  }, CONFIG);
  $("picks").replaceChildren(...picks.map((pick) => {
    const item = document.createElement("li"), button = document.createElement("button");
    const { top, bottom, left, right } = pick, isPixel = bottom - top === 1 && right - left === 1;
    item.style.borderColor = pick.colour;
    item.append(`${pick.number}: ${isPixel ? `row ${top}, column ${left}` : `mean of rows ${top}:${bottom}, columns ${left}:${right}`}`, button);
    [button.textContent, button.ariaLabel] = ["Remove", `Remove ${pick.number}`];
    button.onclick = () => {
      picks = picks.filter((other) => other !== pick);
      drawPicks();
      $("place").focus();
    };
    return item;
  }));
  $("hint").textContent = "Click a picture to add a pixel. With a picture in focus, the arrows pan, and Enter adds its middle.";
  relayoutPictures();
}

function addPick(top, bottom, left, right) {
  const { x: [, width], y: [height] } = wholeOf(arrays.cube);
  [top, bottom, left, right] = [Math.max(top, 0), Math.min(bottom, height + 0.5), Math.max(left, 0), Math.min(right, width + 0.5)];
  if (!(top < bottom && left < right)) return false;
  const colour = COLOURS.find((each) => !picks.some((pick) => pick.colour === each)) ?? COLOURS[count % COLOURS.length];
  picks.push({ top, bottom, left, right, colour, number: ++count });
  drawPicks();
  return true;
}

const addPixel = (row, column) => addPick(Math.round(row), Math.round(row) + 1, Math.round(column), Math.round(column) + 1);

function addTyped() {
  const found = $("place").value.match(/^[\s([]*(\d+)(?:\s*[:-]\s*(\d+))?\s*[,; ]\s*(\d+)(?:\s*[:-]\s*(\d+))?[\s)\]]*$/);
  const [top, bottom, left, right] = (found ?? []).slice(1).map(Number);
  if (found && addPick(top, found[2] ? bottom : top + 1, left, found[4] ? right : left + 1)) $("place").value = "";
  else $("hint").textContent = "Write a pixel of the scene as row,column, or a region as top:bottom,left:right.";
}

function relayoutPictures() {
  for (const id of PICTURES.filter((each) => $(each).data)) Plotly.react(id, $(id).data, pictureLayout(id), CONFIG);
}

// Scales the view about its middle, and moves it by these shares of its sides.
function move(scale, across = 0, down = 0) {
  const { x, y } = view ?? wholeOf(arrays.cube);
  const moved = ([a, b], share) => [a, b].map((end) => (a + b) / 2 + (end - (a + b) / 2) * scale + share * Math.abs(b - a));
  view = { x: moved(x, across), y: moved(y, down) };
  relayoutPictures();
}

function listenTo(plot) {
  plot.tabIndex = 0;
  plot.on("plotly_hover", ({ points: [{ x, y }] }) => {
    $(`${plot.id}-value`).value = `row ${y}, column ${x}${plot.valueAt ? `: ${plot.valueAt(y, x)}` : ""}`;
  });
  plot.on("plotly_unhover", () => { $(`${plot.id}-value`).value = ""; });
  plot.on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((key) => key.includes("axis.range"))) return;
    view = { x: [...plot.layout.xaxis.range], y: [...plot.layout.yaxis.range] };
    relayoutPictures();
  });
  plot.onkeydown = (event) => {
    const { x, y } = view ?? wholeOf(arrays.cube);
    const action = {
      ArrowLeft: () => move(1, -0.1), ArrowRight: () => move(1, 0.1), ArrowUp: () => move(1, 0, -0.1), ArrowDown: () => move(1, 0, 0.1),
      Enter: () => addPixel((y[0] + y[1]) / 2, (x[0] + x[1]) / 2),
    }[event.key];
    if (action) event.preventDefault();
    action?.();
  };
  if (!SCENES.includes(plot.id)) return;
  plot.on("plotly_click", ({ points: [point] }) => addPixel(point.y, point.x));
  plot.on("plotly_selected", (box) => {
    if (!box?.range) return;
    const [rows, columns] = [box.range.y, box.range.x].map((span) => span.map(Math.round).sort((a, b) => a - b));
    setTimeout(() => addPick(rows[0], rows[1] + 1, columns[0], columns[1] + 1));
  });
}

function drawHistory() {
  const curves = [["residual", "Residual", "#d55e00"], ["change", "Length of the step", "#0072b2"]].flatMap(([key, name, color]) =>
    capture.curves[key].map((curve, tile) =>
      ({ ...curve, name, legendgroup: key, showlegend: !tile, mode: curve.x.length > 1 ? "lines" : "markers", line: { color } })));
  $("convergence-caption").textContent = capture.curves.residual.length > 1 ? "Steps of the tiles that ended worst" : "Steps";
  $("stages").replaceChildren(...capture.stages.map(([first, name]) =>
    Object.assign(document.createElement("li"), { textContent: `${name || "A stage"}, from step ${first}` })));
  Plotly.react("convergence", curves, {
    margin: { l: 56, r: 10, t: 40, b: 42 }, legend: { orientation: "h", y: 1.08, yanchor: "bottom" }, dragmode: false,
    xaxis: { title: { text: "Step" } },
    yaxis: { title: { text: "Relative size" }, type: "log", dtick: 1, exponentformat: "power" },
    shapes: capture.stages.map(([first]) =>
      ({ type: "line", x0: first - 0.5, x1: first - 0.5, yref: "paper", y0: 0, y1: 1, line: { color: "#99a3ad", width: 1 } })),
    annotations: capture.stages.map(([first], index) =>
      ({ x: first - 0.5, yref: "paper", y: 1 - 0.07 * (index % 3), xanchor: "left", text: String(index + 1), showarrow: false })),
  }, CONFIG);
}

function play(on) {
  clearInterval(timer);
  timer = on && setInterval(() => {
    $("slider").value = (Number($("slider").value) + 1) % arrays.cube.planes;
    drawPlanes();
  }, 150);
  $("play").textContent = on ? "Pause" : "Play";
}

async function show(number) {
  $("viewer").ariaBusy = "true";
  play(false);
  const next = JSON.parse($(`capture-${number}`).textContent), earlier = arrays?.cube;
  const opened = await Promise.all(Object.entries(next.arrays).map(async ([name, packed]) => [name, await unpacked(packed)]));
  [capture, arrays] = [next, Object.fromEntries(opened)];
  const { cube, truth, snapshot, residual } = arrays;
  const alike = ["planes", "rows", "columns"].every((key) => earlier?.[key] === cube[key]);
  $("name").textContent = `Capture ${number}: ${capture.name}`;
  [$("verdict").textContent, $("verdict").dataset.status] = [capture.verdict, capture.status];
  $("notes").textContent = capture.notes.map((note) => `${note}.`).join(" ");
  for (const id of ["true-colour", "true-plane", "error"]) $(id).parentElement.hidden = !truth;
  $("white").value = Math.log2(capture.white / cube.top);
  if (!alike) {
    [view, picks, count] = [undefined, [], 0];
    $("slider").max = cube.planes - 1;
    $("slider").value = cube.planes >> 1;
  }
  const colour = capture.video ? "mean of the frames" : "in colour";
  $("spectrum-caption").textContent = (capture.video ? "Time courses" : "Spectra") + (truth ? ", with the truth dotted" : "");
  for (const id of PICTURES.filter((each) => $(each).data && $(each).parentElement.hidden)) Plotly.purge(id);
  if (alike) drawPicks();
  else addPixel((cube.rows * capture.stride) >> 1, (cube.columns * capture.stride) >> 1);
  drawPicture("colour", `Result, ${colour}`, { source: capture.colours.cube });
  if (truth) drawPicture("true-colour", `Truth, ${colour}`, { source: capture.colours.truth });
  drawPlanes();
  $("viewer").ariaBusy = "false";
  await new Promise(setTimeout);  // so that the pictures above show first
  const limit = Number($("viewer").dataset.limit);
  drawPicture("snapshot", "Snapshot, in counts", heatmap(snapshot.plane(0), snapshot, 0, capture.brightest, GREYS));
  drawPicture("residual", "Residual, as a share of the snapshot's RMS", heatmap(residual.plane(0), residual, -limit, limit, SIGNED, true));
  drawHistory();
}

$("slider").oninput = () => { play(false); drawPlanes(); };
$("white").oninput = drawPlanes;
$("play").onclick = () => play(!timer);
$("closer").onclick = () => move(0.5);
$("further").onclick = () => move(2);
$("whole").onclick = () => { view = undefined; relayoutPictures(); };
$("drag").onchange = relayoutPictures;
$("add").onclick = addTyped;
$("place").onkeydown = (event) => { if (event.key === "Enter") addTyped(); };
for (const button of document.querySelectorAll("[data-show]")) {
  button.onclick = () => show(button.dataset.show).then(() => $("name").focus());
}
