// Shows the OpenAPI document: each route, with its parameters and the fields of its body.

function element(tag, ...children) {
  const created = document.createElement(tag);
  created.append(...children);
  return created;
}

/** Returns the fields of a route's JSON body, in the shape that OpenAPI gives to parameters. */
function bodyFields(api, route) {
  if (!route.requestBody) return [];

  const reference = route.requestBody.content["application/json"].schema.$ref;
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
  const types = alternatives.map((alternative) => alternative.type);

  let description = types.filter((type) => type !== "null").join(" or ");
  if (required) description += ", required";
  if (schema.description) description += `. ${schema.description}`;
  return description;
}

function routeSection(api, method, path, route) {
  const parameters = route.parameters ?? [];
  const list = element("dl");
  for (const field of [...parameters, ...bodyFields(api, route)]) {
    list.append(element("dt", field.name), element("dd", describeField(field)));
  }

  const title = element("h2", `${method.toUpperCase()} ${path}`);
  return element("section", title, element("p", route.summary), list);
}

const response = await fetch("openapi.json");
const api = await response.json();
for (const [path, methods] of Object.entries(api.paths)) {
  for (const [method, route] of Object.entries(methods)) {
    document.querySelector("main").append(routeSection(api, method, path, route));
  }
}
