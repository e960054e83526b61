// Requests for a run's files.

const RETRY_DELAYS_MS = [300, 1000, 3000];

export const isServed = location.protocol.startsWith('http');

/** The server answered that the file is absent or forbidden, so a retry cannot help. */
export class MissingFileError extends Error {}

/** Return the response and its body. Network errors, throttling and server errors are retried. */
export async function fetchWithRetry(url, options, attempt = 0) {
  try {
    const response = await fetch(url, options);
    if (response.ok) return {response, body: await response.arrayBuffer()};
    const ErrorType = response.status < 500 && response.status !== 429 ? MissingFileError : Error;
    throw new ErrorType(`${new URL(response.url).pathname} could not be read (${response.status}).`);
  } catch (error) {
    if (error instanceof MissingFileError || options.signal?.aborted || attempt === RETRY_DELAYS_MS.length) throw error;
    await new Promise((resolve) => setTimeout(resolve, RETRY_DELAYS_MS[attempt]));
    return fetchWithRetry(url, options, attempt + 1);
  }
}

export async function readJson(url) {
  const {body} = await fetchWithRetry(url, {cache: 'no-cache'});
  return new Response(body).json();
}
