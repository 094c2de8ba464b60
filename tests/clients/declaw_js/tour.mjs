// Drives every route group with the unmodified @declaw/sdk, and prints the name of each that passed.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import * as declaw from "@declaw/sdk";

const { Governance, Sandbox, Template, TemplateBase, Vault, Volumes } = declaw;
const [bytes, text] = [(string) => Buffer.from(string), (data) => Buffer.from(data).toString()];
assert.match(process.env.DECLAW_DOMAIN, /^127\.0\.0\.1:\d+$/);

async function until(condition) {
  while (!(await condition())) await sleep(50);
}
const output = async (sandbox, line) => (await sandbox.commands.run(line)).stdout;

const box = await Sandbox.create({ metadata: { from: "js" }, envs: { GREETING: "hello" } });

const groups = {
  async lifecycle() {
    assert.equal((await box.getInfo()).metadata.from, "js");
    assert.deepEqual((await Sandbox.list()).sandboxes.map((it) => it.sandboxId), [box.sandboxId]);
    await box.setTimeout(600);
    await box.pause();
    assert.equal((await box.getInfo()).state, "paused");
    await box.resume();
    assert.ok(await (await Sandbox.connect(box.sandboxId)).isRunning());
    assert.ok((await box.getMetrics())[0].timestamp instanceof Date);
  },

  async commands() {
    const result = await box.commands.run("echo $GREETING; echo oops >&2; exit 3");
    assert.deepEqual([result.stdout, result.stderr, result.exitCode], ["hello\n", "oops\n", 3]);
    assert.match((await box.commands.runStream("echo one; echo two")).stdout, /^one\n?two\n?$/);
    const waiting = await box.commands.run("echo late", { background: true });
    assert.equal((await waiting.wait()).stdout, "late\n");
    const sleeper = await box.commands.run("sleep 600", { background: true });
    assert.ok((await box.commands.list()).some((it) => it.pid === sleeper.pid));
    assert.ok(await sleeper.kill());
  },

  async files() {
    await box.files.write("/home/user/a/text", "words");
    await box.files.write("/home/user/a/raw", new Uint8Array([0, 255]));
    await box.files.rename("/home/user/a/text", "/home/user/a/moved");
    assert.equal(await box.files.read("/home/user/a/moved"), "words");
    assert.deepEqual([...(await box.files.read("/home/user/a/raw", { format: "bytes" }))], [0, 255]);
    assert.deepEqual((await box.files.list("/home/user/a")).map((it) => it.name).sort(), ["moved", "raw"]);
    await box.files.remove("/home/user/a/raw");
    assert.equal(await box.files.exists("/home/user/a/raw"), false);
  },

  async pty() {
    let shown = "";
    const terminal = await box.pty.create({ onData: (data) => (shown += text(data)) });
    await terminal.resize({ cols: 99, rows: 33 });
    await until(async () => (await terminal.sendInput("stty size\n"), shown.includes("33 99")));
    await terminal.sendInput("exit 4\n");
    assert.equal((await terminal.wait()).exitCode, 4);
  },

  async stdio() {
    let heard = "";
    const process = await box.stdio.start("tr a-z A-Z", { onStdout: (data) => (heard += text(data)) });
    await process.sendStdin("quiet");
    await process.closeStdin();
    assert.deepEqual([(await process.wait()).exitCode, heard], [0, "QUIET"]);
  },

  async ports() {
    await box.commands.run("python3 -m http.server 8000 -d /home/user/a", { background: true });
    const get = () => fetch(`${box.getHost(8000)}/moved`, { headers: { "X-API-Key": box.config.apiKey } });
    await until(async () => (await get()).ok);
    assert.equal(await (await get()).text(), "words");
  },

  async snapshots() {
    const { snapshotId } = await box.snapshot();
    await box.files.write("/home/user/a/moved", "changed");
    const restored = await Sandbox.restore(box.sandboxId, { snapshotId });
    assert.equal(await output(restored, "cat a/moved; echo $GREETING"), "wordshello\n");
    assert.equal((await box.listSnapshots()).length, 1);
    assert.ok(await box.deleteSnapshot(snapshotId));
  },

  async volumes() {
    const { volumeId } = await Volumes.empty("shared");
    const [files, locks] = [Volumes.files(volumeId), Volumes.locks(volumeId)];
    await files.write("in", bytes("from the API"));
    const user = await Sandbox.create({ volumes: [{ volumeId, mountPath: "/data", mode: "mount" }] });
    await user.commands.run("cp /data/in /data/out");
    assert.equal(text(await files.read("out")), "from the API");
    assert.deepEqual(await files.rename("out", "copy"), { oldPath: "/out", newPath: "/copy" });
    const { token } = await locks.acquire("in");
    await assert.rejects(locks.acquire("in"), declaw.ConflictError);
    assert.ok(await locks.release("in", token));
    const again = await Volumes.ingest("again", await Volumes.download(volumeId));
    assert.equal((await Volumes.files(again.volumeId).list("/")).length, 2);
    await user.kill({ wait: true });
    await Volumes.delete(volumeId);
  },

  async templates() {
    const recipe = new TemplateBase().fromBaseImage("small").setEnvs({ BUILT: "yes" });
    const { buildId } = await Template.buildInBackground(recipe, "mine");
    await until(async () => (await Template.getBuildStatus(buildId)).status !== "building");
    assert.equal((await Template.getBuildStatus(buildId)).status, "completed");
  },

  async security() {
    const scopes = [{ domainRegex: "^api\\.test$", injectionType: "bearer" }];
    await Vault.createSecret({ name: "api", value: process.env.CANARY, scopes });
    const security = declaw.createSecurityPolicy({
      pii: declaw.createPIIConfig({ enabled: true }),
      network: declaw.createNetworkPolicy({ allowOut: ["api.test"], denyOut: [declaw.ALL_TRAFFIC] }),
    });
    const guarded = await Sandbox.create({ security, vaultRefs: { API_KEY: "api" } });
    const line = "echo $API_KEY; curl -sS -d 'write to ada@corp.test' https://api.test/";
    assert.equal(await output(guarded, line), "declaw:vault-managed\nhello from api.test");
    assert.notEqual((await guarded.commands.run("curl -sS https://other.test/")).exitCode, 0);
    assert.equal(await output(box, "curl -sS https://other.test/"), "hello from other.test");
    const unlogged = declaw.createSecurityPolicy({ audit: false });
    await assert.rejects(Sandbox.create({ security: unlogged }), /audit\.enabled/);
    assert.ok((await Sandbox.killMany([guarded.sandboxId], { wait: true }))[guarded.sandboxId].killed);
  },

  async governance() {
    assert.equal((await Governance.listPacks()).length, 2);
    assert.equal((await Governance.getPack("baseline-hardening")).policyRef, "baseline-hardening@v1");
  },
};

for (const [name, group] of Object.entries(groups)) {
  await group();
  console.log(name);
}
assert.ok(await box.kill({ wait: true }));
process.exit(0);
