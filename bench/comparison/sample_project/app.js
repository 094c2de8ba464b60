const express = require("express");

module.exports = function createApp() {
  const notes = new Map();
  let lastId = 0;
  const app = express().use(express.json());

  app.get("/notes", (request, reply) => reply.json([...notes.values()]));
  app.post("/notes", (request, reply) => {
    if (!request.body.text) return reply.status(400).json({ error: "text is required" });
    const note = { id: ++lastId, text: request.body.text };
    notes.set(note.id, note);
    reply.status(201).json(note);
  });
  app.delete("/notes/:id", (request, reply) => {
    reply.sendStatus(notes.delete(Number(request.params.id)) ? 204 : 404);
  });
  return app;
};
