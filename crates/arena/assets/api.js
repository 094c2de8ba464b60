// Requests to the Arena.

/** A refusal is thrown with its `status`. One that got no answer has none. */
export async function call(method, route, { token, body, signal } = {}) {
  const headers = { "content-type": "application/json" };
  if (token) headers.authorization = `Bearer ${token}`;
  let response, answer;
  try {
    response = await fetch(`/api/${route}`, { method, headers, signal, body: JSON.stringify(body) });
    answer = await response.json();
  } catch {
    throw new Error("The Arena cannot be reached. Is it still running?");
  }
  if (!response.ok) throw Object.assign(new Error(answer.message), { status: response.status });
  return answer;
}
