package statefile

// A journal is a sequence of frames. A frame is the length and the CRC-32 of its payload, as
// little-endian uint32 values, and the payload: one snapshotV1 in a gob stream of its own.

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"gateway/limit"
)

const (
	journalPrefix   = fileName + ".journal-"
	frameHeaderSize = 8
)

var errEndFrame = errors.New("empty frame")

func formatJournalPath(dir string, number uint64) string {
	return filepath.Join(dir, journalPrefix+strconv.FormatUint(number, 10))
}

// listJournals returns the numbers of the journals in dir, in ascending order.
func listJournals(dir string) (numbers []uint64) {
	entries, _ := os.ReadDir(dir) // a directory that cannot be read fails the next write
	for _, entry := range entries {
		digits, isJournal := strings.CutPrefix(entry.Name(), journalPrefix)
		if number, err := strconv.ParseUint(digits, 10, 63); isJournal && err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

func removeJournalsBefore(dir string, firstJournal uint64) (err error) {
	for _, number := range listJournals(dir) {
		if number < firstJournal {
			err = errors.Join(err, os.Remove(formatJournalPath(dir, number)))
		}
	}
	return err
}

// readJournal returns the snapshots before the first invalid frame. A crash can leave the last one incomplete.
func readJournal(path string, log *slog.Logger) ([]limit.Snapshot, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	snapshots, err := readFrames(bufio.NewReader(file))
	if !errors.Is(err, io.EOF) {
		log.Warn("ignoring the end of a state journal", "file", path, "valid_frames", len(snapshots), "cause", err)
	}
	return snapshots, nil
}

func writeFrame(w io.Writer, snapshot limit.Snapshot) (size int, err error) {
	encoder := encoderPool.Get()
	defer encoderPool.Put(encoder)
	var header [frameHeaderSize]byte
	encoder.output.Reset()
	encoder.output.Write(header[:])
	if err := encoder.appendSnapshot(snapshot, 0, true); err != nil {
		return 0, err
	}
	frame := encoder.output.Bytes()
	binary.LittleEndian.PutUint32(frame, uint32(len(frame)-frameHeaderSize))
	binary.LittleEndian.PutUint32(frame[4:], crc32.ChecksumIEEE(frame[frameHeaderSize:]))
	return w.Write(frame)
}

// readFrames reads until an error: io.EOF between two frames, or errEndFrame. It reads no byte beyond that.
func readFrames(r io.Reader) (snapshots []limit.Snapshot, err error) {
	var header [frameHeaderSize]byte
	var payload bytes.Buffer
	for {
		if _, err := io.ReadFull(r, header[:]); err != nil {
			return snapshots, err
		}
		size := int64(binary.LittleEndian.Uint32(header[:]))
		if size == 0 {
			return snapshots, errEndFrame
		}
		payload.Reset()
		if _, err := io.CopyN(&payload, r, size); err != nil {
			return snapshots, fmt.Errorf("incomplete frame of %d bytes: %s", size, err.Error())
		}
		if crc32.ChecksumIEEE(payload.Bytes()) != binary.LittleEndian.Uint32(header[4:]) {
			return snapshots, errors.New("checksum mismatch")
		}
		var snapshot snapshotV1
		if err := gob.NewDecoder(&payload).Decode(&snapshot); err != nil {
			return snapshots, fmt.Errorf("invalid frame: %s", err.Error())
		}
		snapshots = append(snapshots, snapshot.toSnapshot())
	}
}

// Export writes the state for a process that takes over from this one, followed by an empty frame.
func Export(w io.Writer, limiter *limit.Limiter, now time.Time) error {
	err := limiter.ExportSnapshots(now, limit.ExportForSuccessor, func(snapshot limit.Snapshot) error {
		_, err := writeFrame(w, snapshot)
		return err
	})
	if err == nil {
		_, err = w.Write(make([]byte, frameHeaderSize))
	}
	return err
}

// Import reads exactly what Export wrote into limiter, which must have its rules.
func Import(r io.Reader, limiter *limit.Limiter, now time.Time) error {
	snapshots, err := readFrames(r)
	if !errors.Is(err, errEndFrame) {
		return fmt.Errorf("receiving the counters: %w", err)
	}
	limiter.ImportSnapshots(now, snapshots)
	return nil
}
