const request = require("supertest");
const createApp = require("../app");

describe("notes", () => {
  let client;
  beforeEach(() => (client = request(createApp())));
  const add = (text) => client.post("/notes").send({ text });

  it("starts empty", () => client.get("/notes").expect(200, []));
  it("refuses an empty note", () => add("").expect(400));
  it("reports a missing note", () => client.delete("/notes/1").expect(404));
  it("keeps a note", async () => {
    await add("milk").expect(201);
    await client.get("/notes").expect(200, [{ id: 1, text: "milk" }]);
  });
  it("deletes a note", async () => {
    await add("milk");
    await client.delete("/notes/1").expect(204);
    await client.get("/notes").expect(200, []);
  });
});
