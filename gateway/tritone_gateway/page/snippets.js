// Writes the page's request as code. The key itself is never written: the code takes it from its
// environment.
import { urlOf } from "./server.js";

/** A function for each kind of code, which takes the page's request. */
export const SNIPPETS = {
  curl: asCurl,
  "Python, with OpenAI's SDK": asPython,
  "JavaScript, streaming": asJavaScript,
};

/** A command that sends this JSON body, if there is one. `more` is its last arguments. */
export function curlCommand(url, { body, withKey, more = "" }) {
  const lines = [`curl --fail-with-body ${forShell(url)}`];
  if (withKey) lines.push('-H "authorization: Bearer $TRITONE_API_KEY"');
  if (body) {
    lines.push("-H 'content-type: application/json'");
    lines.push(`-d ${forShell(JSON.stringify(body))}`);
  }
  if (more) lines.push(more);
  return lines.join(" \\\n  ");
}

function asCurl({ text, options, key }) {
  const body = { input: text, ...options, response_format: "wav", stream: false };
  const more = "-o speech.wav";
  return curlCommand(urlOf("v1/audio/speech"), { body, withKey: Boolean(key), more });
}

function asPython({ text, options }) {
  const { voice = "default", speed = 1, language } = options;
  const languageField = language ? `, "language": ${JSON.stringify(language)}` : "";
  return `import os
from openai import OpenAI

client = OpenAI(
    base_url=${JSON.stringify(urlOf("v1"))},
    api_key=os.environ.get("TRITONE_API_KEY", "none"),
)
speech = client.audio.speech.create(
    model="tritone",
    input=${JSON.stringify(text)},
    voice=${JSON.stringify(voice)},
    speed=${speed},
    response_format="wav",
    extra_body={"stream": False${languageField}},
)
speech.write_to_file("speech.wav")`;
}

function asJavaScript({ text, options, key }) {
  const url = JSON.stringify(urlOf("v1/stream").replace("http", "ws"));
  const token = key ? ' + "?token=" + encodeURIComponent(apiKey)' : "";
  return `const socket = new WebSocket(${url}${token});
const send = (message) => socket.send(JSON.stringify(message));

socket.onopen = () => {
  send(${JSON.stringify({ type: "start", ...options })});
  // Send one of these for each part of the text, as it comes.
  send(${JSON.stringify({ type: "text", text })});
  send({"type":"end"});
};
socket.onmessage = (event) => {
  const message = JSON.parse(event.data);
  // The audio is 16-bit mono at 24 kHz, in base64.
  if (message.type === "audio") play(message.audio);
  if (message.type === "error") console.error(message.message);
  if (message.type === "done") socket.close();
};`;
}

function forShell(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}
