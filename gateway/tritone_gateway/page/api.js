// Shows the OpenAPI document: each route, with an example, its fields and its answers.
import { urlOf } from "./server.js";
import { curlCommand } from "./snippets.js";

const EXAMPLE_NAME = "my-voice";

function element(tag, ...children) {
  const created = document.createElement(tag);
  created.append(...children);
  return created;
}

/** The document's texts mark code with backquotes. */
function withCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? element("code", part) : part));
}

/** Returns the fields of a route's JSON body, in the shape that OpenAPI gives to parameters. */
function bodyFields(api, route) {
  const reference = route.requestBody?.content["application/json"]?.schema.$ref;
  if (!reference) return [];

  const body = api.components.schemas[reference.split("/").pop()];
  const fields = [];
  for (const [name, schema] of Object.entries(body.properties)) {
    fields.push({ name, schema, required: body.required.includes(name) });
  }
  return fields;
}

/** Returns a line such as "string, required. The text". */
function describeField({ schema, required }) {
  const alternatives = schema.anyOf ?? [schema];
  const types = alternatives.map((alternative) => alternative.type ?? "object");

  let description = types.filter((type) => type !== "null").join(" or ");
  if (required) description += ", required";
  if (schema.description) description += `. ${schema.description}`;
  return description;
}

function describeAnswer({ description, content = {} }) {
  const types = Object.keys(content).join(", ");
  return types ? `${description}, as ${types}` : description;
}

/** Returns a command that calls the route, with each field that has an example. */
function example(api, method, path, route) {
  let filledPath = path;
  for (const { name, schema } of route.parameters ?? []) {
    filledPath = filledPath.replace(`{${name}}`, schema.examples?.[0] ?? EXAMPLE_NAME);
  }

  const shown = bodyFields(api, route).filter((field) => field.schema.examples);
  const entries = shown.map((field) => [field.name, field.schema.examples[0]]);
  const body = entries.length ? Object.fromEntries(entries) : null;

  const more = { post: "-o answer", put: "-T clip.wav", delete: "-X DELETE" }[method];
  return curlCommand(urlOf(`.${filledPath}`), { body, withKey: Boolean(route.security), more });
}

function definitions(pairs) {
  const list = element("dl");
  for (const [term, meaning] of pairs) {
    list.append(element("dt", term), element("dd", ...withCode(meaning)));
  }
  return list;
}

function routeSection(api, method, path, route) {
  const fields = [...(route.parameters ?? []), ...bodyFields(api, route)];
  const answers = Object.entries(route.responses);
  const answerList = definitions(answers.map(([status, each]) => [status, describeAnswer(each)]));

  return element(
    "section",
    element("h2", `${method.toUpperCase()} ${path}`),
    element("p", element("b", `${route.tags[0]}. `), ...withCode(`${route.summary}.`)),
    element("pre", example(api, method, path, route)),
    definitions(fields.map((field) => [field.name, describeField(field)])),
    element("details", element("summary", "Its answers"), answerList),
  );
}

const response = await fetch("openapi.json");
const api = await response.json();
document.getElementById("introduction").append(...withCode(api.info.description));
for (const [path, methods] of Object.entries(api.paths)) {
  for (const [method, route] of Object.entries(methods)) {
    document.querySelector("main").append(routeSection(api, method, path, route));
  }
}
