package httpmsg

import (
	"bytes"
	"errors"
)

// ErrConflict means that a request has different values for one key, so the value that the application
// will use is unknown.
var ErrConflict = errors.New("has conflicting values")

// GetUnique returns the value of the field name, which is empty if it is absent. It returns
// ErrConflict if the field is repeated with different values.
func (h Header) GetUnique(name string) ([]byte, error) {
	var value []byte
	found := false
	for i := range h {
		if !h[i].Is(name) {
			continue
		}
		if found && !bytes.Equal(value, h[i].Value) {
			return nil, ErrConflict
		}
		value, found = h[i].Value, true
	}
	return value, nil
}

// GetBearerToken returns the request's bearer token, which is empty if there is none.
func (h Header) GetBearerToken() ([]byte, error) {
	const scheme = "Bearer "
	value, err := h.GetUnique("Authorization")
	if !HasPrefixFold(value, scheme) {
		return nil, err
	}
	token := TrimSpace(value[len(scheme):])
	// Frameworks differ in how they extract a token from surrounding text. Including that text would give
	// one token unlimited rate limit keys.
	if bytes.ContainsAny(token, ", \t") {
		return nil, nil
	}
	return token, nil
}
