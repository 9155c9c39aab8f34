// Shows the OpenAPI description: each route, with its parameters and the fields of its body.
const api = await (await fetch("openapi.json")).json();
const element = (tag, ...children) => {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
};

for (const [path, methods] of Object.entries(api.paths)) {
  for (const [method, route] of Object.entries(methods)) {
    const body = api.components.schemas[route.requestBody?.content["application/json"].schema.$ref.split("/").pop()];
    const parameters = (route.parameters ?? []).map(({ name, schema, required }) => [name, schema, required]);
    const fields = Object.entries(body?.properties ?? {}).map(([name, schema]) => [name, schema, body.required.includes(name)]);
    const rows = [...parameters, ...fields].flatMap(([name, schema, required]) => {
      const types = (schema.anyOf ?? [schema]).map(({ type }) => type).filter((type) => type !== "null");
      const notes = [types.join(" or ") + (required ? ", required" : ""), schema.description].filter(Boolean);
      return [element("dt", name), element("dd", notes.join(". "))];
    });
    const title = element("h2", `${method.toUpperCase()} ${path}`);
    document.querySelector("main").append(element("section", title, element("p", route.summary), element("dl", ...rows)));
  }
}
