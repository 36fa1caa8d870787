BEGIN TRANSACTION;
CREATE TABLE outcomes (
            time TEXT NOT NULL, build TEXT NOT NULL, machine TEXT NOT NULL,
            verdict TEXT NOT NULL, checks TEXT NOT NULL
        );
INSERT INTO "outcomes" VALUES('2026-12-25T12:15:46+00:00','2c1f149b71ccab620584','box','not-run-on-gpu','[{"name": "files", "status": "passed", "detail": "Made up.", "on_gpu": false}]');
CREATE TABLE speeds (
            time TEXT NOT NULL, build TEXT NOT NULL, version TEXT NOT NULL, machine TEXT NOT NULL,
            card TEXT NOT NULL, driver TEXT NOT NULL, model TEXT NOT NULL, model_id TEXT NOT NULL,
            settings TEXT NOT NULL, test TEXT NOT NULL, samples TEXT NOT NULL,
            temperature REAL, throttled INTEGER NOT NULL
        );
INSERT INTO "speeds" VALUES('2026-12-25T12:15:46+00:00','2c1f149b71ccab620584','2.0','box','a made-up card','Linux 6.1','model.gguf','llama 7B Q4_0, 3825065984 bytes','','pp512','[100.0]',NULL,0);
CREATE INDEX speeds_of_build ON speeds (build);
COMMIT;
PRAGMA user_version = 1;
