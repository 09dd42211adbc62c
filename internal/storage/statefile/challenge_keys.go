package statefile

import (
	"io"
	"os"
	"path/filepath"
)

// challengeKeysFileName holds the concatenated keys that sign and verify clearances.
const challengeKeysFileName = "challenge-keys"

// SaveChallengeKeys replaces the keys in dir. Only the owner can read the file.
func SaveChallengeKeys(dir string, keys []byte) error {
	return writeAtomically(dir, challengeKeysFileName, func(w io.Writer) error {
		_, err := w.Write(keys)
		return err
	})
}

// LoadChallengeKeys returns what SaveChallengeKeys stored.
func LoadChallengeKeys(dir string) ([]byte, error) {
	return os.ReadFile(filepath.Join(dir, challengeKeysFileName))
}
