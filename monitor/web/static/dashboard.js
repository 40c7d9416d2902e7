// Answers, choices and refreshing. This runs before the page is there, so it listens on the document.
const POLL_MILLISECONDS = 10_000;

async function reason(response) {
  if (response.status === 401) return "you are signed out";
  const { detail } = await response.json().catch(() => ({}));
  return typeof detail === "string" ? detail : `the monitor answered ${response.status}`;
}

async function answer(form, button) {
  const problem = document.getElementById("problem");
  if (button.dataset.confirm && !confirm(button.dataset.confirm)) return;
  const body = JSON.stringify(Object.fromEntries(new FormData(form)));
  button.disabled = true;
  try {
    const response = await fetch(button.dataset.post, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body,
      signal: AbortSignal.timeout(30_000),
    });
    if (response.ok) {
      form.reset();
      return location.reload();
    }
    problem.textContent = `That did not work: ${await reason(response)}`;
  } catch {
    problem.textContent = "That did not work: the monitor cannot be reached. Try again.";
  }
  button.disabled = false;
}

function show(form) {
  // Empty choices stay out of the address.
  location.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches(".choices:not([method])")) return;
  event.preventDefault();
  if (form.id === "answer") answer(form, event.submitter);
  else show(form);
});

document.addEventListener("input", ({ target }) => {
  const form = target.form;
  if (!form) return;
  form.dataset.edited = "yes";
  // A range is either a length or two dates.
  if (target.name === "range") form.elements.from.value = form.elements.to.value = "";
  if (["from", "to"].includes(target.name)) form.elements.range.value = "";
});

let heard = Date.now();

async function refresh() {
  const { pulse, monitor } = document.body.dataset;
  const banner = document.getElementById("stale");
  if (!pulse) return;
  let trouble = "the monitor cannot be reached";
  try {
    const query = monitor ? `?${new URLSearchParams({ monitor })}` : "";
    const response = await fetch(`/pulse${query}`, { signal: AbortSignal.timeout(POLL_MILLISECONDS) });
    if (!response.ok) trouble = await reason(response);
    else if ((await response.text()) === pulse) trouble = "";
    else if (document.querySelector("form[data-edited]")) trouble = "there is news, but a reload would lose what you typed";
    else return location.reload();
  } catch {
    // `trouble` says it.
  }
  if (!trouble) heard = Date.now();
  const minutes = Math.floor((Date.now() - heard) / 60_000);
  banner.textContent = `This page may be out of date${minutes ? ` by ${minutes} min` : ""}: ${trouble}.`;
  banner.hidden = !trouble;
}

setInterval(refresh, POLL_MILLISECONDS);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
