for (const place of document.querySelectorAll(".chart")) {
  const spec = JSON.parse(place.firstElementChild.textContent);
  // Canvas for heat maps and swarms, whose thousands of marks are slow as SVG.
  const renderer = place.firstElementChild.textContent.length > 150000 ? "canvas" : "svg";
  vegaEmbed(place, spec, { actions: false, renderer });
}

for (const button of document.querySelectorAll("button[data-post]")) {
  button.addEventListener("click", async () => {
    if (button.dataset.confirm && !confirm(button.dataset.confirm)) return;
    const response = await fetch(button.dataset.post, { method: "POST" });
    if (response.ok) location.reload();
    else document.getElementById("problem").textContent = (await response.json()).detail;
  });
}
