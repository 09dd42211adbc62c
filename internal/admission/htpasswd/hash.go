package htpasswd

import (
	"crypto/sha1"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/GehirnInc/crypt"
	"github.com/GehirnInc/crypt/apr1_crypt"
	"github.com/GehirnInc/crypt/md5_crypt"
	"github.com/GehirnInc/crypt/sha256_crypt"
	"github.com/GehirnInc/crypt/sha512_crypt"
	"golang.org/x/crypto/bcrypt"
)

// These keep one verification to about a second of CPU, since an uploaded .htaccess file can name any password file.
const (
	maxBcryptCost  = 14
	maxCryptRounds = 700_000
)

// passwordChecker reports whether password matches one stored hash.
type passwordChecker func(password []byte) bool

var crypterByPrefix = map[string]func() crypt.Crypter{
	"$apr1$": apr1_crypt.New, "$1$": md5_crypt.New, "$5$": sha256_crypt.New, "$6$": sha512_crypt.New,
}

// parseHash returns the checker for a hash in one of the formats that htpasswd and nginx use.
func parseHash(hash string) (passwordChecker, error) {
	switch {
	case strings.HasPrefix(hash, "$2"):
		if cost, err := bcrypt.Cost([]byte(hash)); err != nil || cost > maxBcryptCost {
			return nil, fmt.Errorf("the bcrypt hash is malformed, or its cost is above %d", maxBcryptCost)
		}
		return func(password []byte) bool { return bcrypt.CompareHashAndPassword([]byte(hash), password) == nil }, nil
	case strings.HasPrefix(hash, "$"):
		return parseModularCrypt(hash)
	case strings.HasPrefix(hash, "{SHA}"), strings.HasPrefix(hash, "{SSHA}"):
		_, encoded, _ := strings.Cut(hash, "}")
		decoded, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil || len(decoded) < sha1.Size {
			return nil, errors.New("the SHA-1 hash is malformed")
		}
		return func(password []byte) bool {
			digest := sha1.Sum(append(password[:len(password):len(password)], decoded[sha1.Size:]...))
			return subtle.ConstantTimeCompare(digest[:], decoded[:sha1.Size]) == 1
		}, nil
	case len(hash) == 13 && strings.Trim(hash, cryptAlphabet) == "":
		return func(password []byte) bool {
			return subtle.ConstantTimeCompare(computeDESCrypt(password, hash[:2]), []byte(hash)) == 1
		}, nil
	}
	return nil, errUnknownFormat
}

var errUnknownFormat = errors.New("the password is not a supported hash; set it with htpasswd -B")

// parseModularCrypt reads $ID$[rounds=N$]SALT$DIGEST.
func parseModularCrypt(hash string) (passwordChecker, error) {
	fields := strings.Split(hash, "$")
	newCrypter := crypterByPrefix["$"+fields[1]+"$"]
	if newCrypter == nil || len(fields) < 4 || len(fields) > 5 {
		return nil, errUnknownFormat
	}
	if text, hasRounds := strings.CutPrefix(fields[2], "rounds="); hasRounds {
		if rounds, err := strconv.ParseUint(text, 10, 32); err != nil || rounds > maxCryptRounds {
			return nil, fmt.Errorf("the hash's round count is malformed, or above %d", maxCryptRounds)
		}
	}
	settings := []byte(hash[:strings.LastIndexByte(hash, '$')])
	return func(password []byte) bool {
		computed, err := newCrypter().Generate(password, settings)
		return err == nil && subtle.ConstantTimeCompare([]byte(computed), []byte(hash)) == 1
	}, nil
}
