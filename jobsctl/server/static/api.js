// The dashboard's client of the HTTP API.
//
// The token is kept where only this origin can read it, and is sent in a header. So a request that
// another site's page makes carries none.

const sessionTag = document.querySelector("meta[name=session]");
if (sessionTag.content) localStorage.setItem("session", sessionTag.content);
sessionTag.remove();
history.replaceState(null, "", `/${location.hash}`);

export class ApiError extends Error {}

async function request(path, body, signal) {
  const reply = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${localStorage.getItem("session")}` },
    body: body && JSON.stringify(body),
    signal,
  });
  if (reply.status === 401) dispatchEvent(new Event("signedout"));
  if (!reply.ok) throw new ApiError((await reply.json()).error);
  return reply;
}

export async function call(path, body) {
  return (await request(path, body)).json();
}

let lastSpend = {};

/** Fetches the spend at most once in 30 s: it can be megabytes, and changes no more often. */
export async function spendSince(since) {
  const key = `${since} ${Math.floor(Date.now() / 30e3)}`;
  if (lastSpend.key !== key) lastSpend = { key, rows: await call(`/v1/spend?since=${since}`) };
  return lastSpend.rows;
}

/** Reads all the lines of a stream that does not follow. */
export async function allLines(path) {
  return parse((await (await request(path)).text()).split("\n"));
}

/** Follows a stream, and reconnects with the path and body that `resume` returns. */
export async function follow(resume, onLines, signal, onOutage = () => {}) {
  while (!signal.aborted) {
    // A browser has six connections to a host for all its tabs, so a hidden tab disconnects.
    const hiding = new AbortController();
    document.addEventListener("visibilitychange", () => hiding.abort(), { signal: hiding.signal });
    try {
      if (!document.hidden)
        return await read(resume(), onLines, AbortSignal.any([signal, hiding.signal]));
    } catch (error) {
      if (error instanceof ApiError) throw error;
      if (error.name !== "AbortError") onOutage();
    } finally {
      hiding.abort();
    }
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
}

async function read({ path, body }, onLines, signal) {
  const reader = (await request(path, body, signal)).body
    .pipeThrough(new TextDecoderStream())
    .getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    if (lines.some(Boolean)) onLines(parse(lines));
  }
}

function parse(lines) {
  return lines.filter(Boolean).map((line) => JSON.parse(line));
}
