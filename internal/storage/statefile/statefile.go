// Package statefile persists a gateway's counters and bans across restarts.
//
// The base file consists of a header line, a gob stream of snapshotV1 values, and the SHA-256
// of both. Later changes are appended to numbered journals; see journal.go.
package statefile

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"time"

	"gateway/internal/storage/atomicfile"
	"gateway/limit"
)

const (
	fileName       = "counters"
	tempFileSuffix = ".new-*"
	formatHeader   = "gateway counters, format 1\n"
)

// writeBase replaces the base file in dir, and deletes the journals that it makes obsolete.
// A crash leaves either the old file or the new.
func writeBase(ctx context.Context, dir string, limiter *limit.Limiter, now time.Time, firstJournal uint64) error {
	write := func(w io.Writer) error { return encodeState(yieldingWriter{ctx, w}, limiter, now, firstJournal) }
	if err := writeAtomically(dir, fileName, write); err != nil {
		return err
	}
	return removeJournalsBefore(dir, firstJournal)
}

func writeAtomically(dir, name string, write func(io.Writer) error) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, name), name+tempFileSuffix, write)
}

func encodeState(w io.Writer, limiter *limit.Limiter, now time.Time, firstJournal uint64) error {
	sum := sha256.New()
	hashingWriter := io.MultiWriter(w, sum)
	if _, err := io.WriteString(hashingWriter, formatHeader); err != nil {
		return err
	}
	encoder, startsStream := encoderPool.Get(), true
	defer encoderPool.Put(encoder)
	if err := limiter.ExportSnapshots(now, limit.ExportAll, func(snapshot limit.Snapshot) error {
		encoder.output.Reset()
		if err := encoder.appendSnapshot(snapshot, firstJournal, startsStream); err != nil {
			return err
		}
		startsStream = false
		_, err := hashingWriter.Write(encoder.output.Bytes())
		return err
	}); err != nil {
		return err
	}
	_, err := w.Write(sum.Sum(nil))
	return err
}

// Load imports the files in dir into limiter, which must have its rules. A missing file
// is not an error. Neither is a corrupt one: it is ignored entirely and renamed, with
// a warning.
func Load(dir string, limiter *limit.Limiter, now time.Time, log *slog.Logger) error {
	removeTempFiles(dir)
	snapshots, firstJournal, err := readBase(filepath.Join(dir, fileName), log)
	if err != nil {
		return fmt.Errorf("loading the counters: %w", err)
	}
	if firstJournal == 0 {
		// The first release wrote the file, or it is gone. Any journals belong to an earlier one.
		firstJournal = math.MaxUint64
	}
	if err := removeJournalsBefore(dir, firstJournal); err != nil {
		return fmt.Errorf("loading the counters: %w", err)
	}
	for _, number := range listJournals(dir) {
		changes, err := readJournal(formatJournalPath(dir, number), log)
		if err != nil {
			return fmt.Errorf("loading the counters: %w", err)
		}
		snapshots = append(snapshots, changes...)
	}
	limiter.ImportSnapshots(now, snapshots)
	return nil
}

func readBase(path string, log *slog.Logger) (snapshots []limit.Snapshot, firstJournal uint64, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, nil
	}
	if err != nil {
		return nil, 0, err
	}
	snapshots, firstJournal, decodeErr := decodeState(data)
	if decodeErr != nil {
		if err := os.Rename(path, path+".damaged"); err != nil {
			return nil, 0, fmt.Errorf("%s is unreadable (%w) and cannot be renamed: %w", path, decodeErr, err)
		}
		log.Warn("the state file is unreadable and was renamed; starting with empty counters", "file", path+".damaged", "cause", decodeErr)
	}
	return snapshots, firstJournal, nil
}

// removeTempFiles deletes the temporary files left by a crash during writeBase.
func removeTempFiles(dir string) {
	tempFiles, _ := fs.Glob(os.DirFS(dir), fileName+tempFileSuffix) // the pattern is well formed
	for _, tempFile := range tempFiles {
		_ = os.Remove(filepath.Join(dir, tempFile)) // best effort
	}
}

func decodeState(data []byte) (snapshots []limit.Snapshot, firstJournal uint64, err error) {
	if !bytes.HasPrefix(data, []byte(formatHeader)) {
		return nil, 0, errors.New("unsupported format header")
	}
	end := len(data) - sha256.Size
	if end < len(formatHeader) || sha256.Sum256(data[:end]) != [sha256.Size]byte(data[end:]) {
		return nil, 0, errors.New("checksum mismatch")
	}
	for decoder := gob.NewDecoder(bytes.NewReader(data[len(formatHeader):end])); ; {
		var snapshot snapshotV1
		if err := decoder.Decode(&snapshot); errors.Is(err, io.EOF) {
			return snapshots, firstJournal, nil
		} else if err != nil {
			return nil, 0, err
		}
		snapshots, firstJournal = append(snapshots, snapshot.toSnapshot()), snapshot.FirstJournal
	}
}
