// Draws the charts. A feature's name in one leads to its page, and dragging along time chooses dates.
const { names, link } = JSON.parse(document.getElementById("features").textContent);
const features = new Set(names);
const LEAST_DRAG = 8;

function featureOf(item) {
  const datum = item?.datum ?? {};
  const label = item?.mark?.role === "axis-label" ? datum.value : (datum.feature ?? datum.name ?? datum.row);
  // A row's charts have labels such as "age = 41".
  return [label, String(label).split(" = ")[0]].find((name) => features.has(name));
}

function withClickableLabels(spec) {
  for (const axis of spec.axes ?? []) {
    axis.encode = { ...axis.encode, labels: { ...axis.encode?.labels, interactive: true } };
  }
  return spec;
}

function chooseByDragging(place, view, form) {
  const band = place.appendChild(Object.assign(document.createElement("div"), { className: "dragged", hidden: true }));
  const along = (event) => event.clientX - place.getBoundingClientRect().left;
  let start = null;
  place.addEventListener("pointerdown", (event) => {
    start = event.button ? null : along(event);
  });
  addEventListener("pointermove", (event) => {
    band.hidden = start === null || Math.abs(along(event) - start) < LEAST_DRAG;
    band.style.left = `${Math.min(start, along(event))}px`;
    band.style.width = `${Math.abs(along(event) - start)}px`;
  });
  addEventListener("pointercancel", () => (start = null));
  addEventListener("pointerup", (event) => {
    const ends = [start, along(event)].sort((a, b) => a - b);
    start = null;
    if (band.hidden) return;
    // A chart's times are the monitor's wall clock, written as UTC.
    const left = view.origin()[0] + view.padding().left;
    const digits = form.dataset.step === "date" ? 10 : 16;
    const [from, to] = ends.map((x) => view.scale("x").invert(x - left).toISOString().slice(0, digits));
    Object.assign(form.elements.from, { value: from });
    Object.assign(form.elements.to, { value: to });
    form.elements.range.value = "";
    form.requestSubmit();
  });
}

for (const place of document.querySelectorAll(".chart")) {
  const text = place.firstElementChild.textContent;
  const spec = JSON.parse(text);
  // Canvas for heat maps and swarms, whose thousands of marks are slow as SVG.
  const renderer = text.length > 150000 ? "canvas" : "svg";
  vegaEmbed(place, spec, { actions: false, renderer, patch: withClickableLabels }).then(({ view }) => {
    view.addEventListener("pointerover", (_, item) => place.classList.toggle("leads", Boolean(featureOf(item))));
    view.addEventListener("click", (_, item) => {
      const isDrag = place.querySelector(".dragged:not([hidden])");
      if (featureOf(item) && !isDrag) location.href = link + encodeURIComponent(featureOf(item));
    });
    const form = document.getElementById("choices");
    if (form && spec.layer?.[0].encoding.x?.type === "temporal") chooseByDragging(place, view, form);
  });
}
