// Renders the charts, drives the slider and exports SVG. Text enters the DOM only as textContent.

const readData = (element) => JSON.parse(element.querySelector(":scope > script").textContent);

// Returns a Vega expression that wraps a label longer than maxLength at a space.
const buildWrapExpression = (maxLength) =>
  `length(datum.label) <= ${maxLength} ? datum.label : ` +
  `split(replace(datum.label, regexp('^(.{4,${maxLength}}) '), '$1\\n'), '\\n')`;

const buildTheme = (width) => ({
  aria: false,
  background: "white",
  font: getComputedStyle(document.body).fontFamily,
  view: { stroke: null },
  axis: {
    domainColor: "#aab3c2",
    tickColor: "#aab3c2",
    gridColor: "#eaeef4",
    labelColor: "#3c4657",
    labelFontSize: 11.5,
    labelLimit: width * 0.38,
    labelSeparation: 6,
    titleColor: "#566173",
    titleFontSize: 12,
    titleFontWeight: "normal",
    titleLimit: width * 0.8,
    titlePadding: 8,
  },
  axisYDiscrete: {
    labelExpr: buildWrapExpression(Math.max(4, Math.floor(width * 0.06))),
    labelLineHeight: 12,
  },
  legend: { orient: "top", labelFontSize: 12, offset: 8, symbolOpacity: 1 },
  scale: { barBandPaddingInner: 0.25, bandWithNestedOffsetPaddingInner: 0.2 },
  text: { color: "#1c2430" },
});

function computeLegendLayout(spec, width) {
  const names = [spec, ...spec.layer].flatMap((layer) => {
    const color = layer.encoding?.color;
    return color?.legend ? color.scale.domain : [];
  });
  const legendWidth = spec.encoding.y.type === "nominal" ? width * 0.62 : width - 60;
  const entryWidth = 26 + 6.3 * Math.max(0, ...names.map((name) => name.length));
  const columns = Math.max(1, Math.floor(legendWidth / entryWidth));
  return { columns, labelLimit: legendWidth - 20 };
}

function downloadSvg(figure, url) {
  const words = figure.querySelector("h3").textContent.toLowerCase().match(/[\p{L}\p{N}]+/gu);
  const link = document.createElement("a");
  link.href = url;
  link.download = `${words?.slice(0, 12).join("-") ?? "plot"}.svg`;
  link.click();
}

class Chart {
  marker = [];

  constructor(figure) {
    this.plot = figure.querySelector(".plot");
    this.spec = readData(figure);
    this.pendingRender = Promise.resolve();
    const scheduleRender = () => {
      this.pendingRender = this.pendingRender.then(() => this.renderPlot());
    };
    new ResizeObserver(scheduleRender).observe(this.plot);
    figure.querySelector("button").addEventListener("click", async () => {
      await this.pendingRender;
      downloadSvg(figure, `data:image/svg+xml,${encodeURIComponent(await this.view.toSVG())}`);
    });
  }

  async renderPlot() {
    const width = this.plot.clientWidth;
    if (!width || width === this.width) return;
    this.width = width;
    const config = buildTheme(width);
    Object.assign(config.legend, computeLegendLayout(this.spec, width));
    const autosize = { type: "fit-x", contains: "padding" };
    const container = document.createElement("div");
    this.view?.finalize();
    // `ast` selects the expression interpreter, since the content security policy forbids eval.
    const options = { config, mode: "vega-lite", renderer: "svg", actions: false, ast: true };
    const spec = { ...structuredClone(this.spec), width, autosize };
    this.view = (await vegaEmbed(container, spec, options)).view;
    this.plot.replaceChildren(container);
    this.setMarker(this.marker);
  }

  setMarker(points) {
    this.marker = points;
    if (points.length) this.view?.data("marker", structuredClone(points)).runAsync();
  }
}

const charts = new Map();
for (const figure of document.querySelectorAll(".chart")) {
  charts.set(figure, new Chart(figure));
}

for (const figure of document.querySelectorAll(".image")) {
  const image = figure.querySelector("img");
  figure.querySelector("button").addEventListener("click", () => downloadSvg(figure, image.src));
}

for (const slider of document.querySelectorAll(".slider")) {
  const steps = readData(slider);
  const input = slider.querySelector("input");
  const showStep = () => {
    const step = steps[input.value];
    slider.querySelector("output").textContent = step.label;
    input.setAttribute("aria-valuetext", step.label);
    slider.querySelectorAll(".metrics > div").forEach((tile, i) => {
      tile.className = step.metrics[i].tone;
      tile.querySelector(".value").textContent = step.metrics[i].value;
      tile.querySelector(".detail").textContent = step.metrics[i].detail;
    });
    slider.querySelectorAll(".chart").forEach((figure, i) => {
      const [x, y] = step.points[i];
      charts.get(figure).setMarker([{ x, y }]);
    });
  };
  input.addEventListener("input", showStep);
  slider.querySelector(".end-labels button").addEventListener("click", () => {
    input.value = input.defaultValue;
    showStep();
  });
  showStep();
}

// In a notebook, the iframe grows to the height of its content.
if (document.documentElement.classList.contains("embedded") && window.frameElement) {
  const resizeFrame = () => {
    window.frameElement.style.height = `${document.body.offsetHeight + 2}px`;
  };
  new ResizeObserver(resizeFrame).observe(document.body);
}
