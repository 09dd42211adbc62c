package identity

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"

	"github.com/MicahParks/jwkset"
)

const maxKeySetBytes = 4 << 20

// keySetFilter is an http.RoundTripper that removes invalid keys from a JWK Set, as RFC 7517,
// section 5, recommends. jwkset rejects the whole set if one key is invalid.
type keySetFilter struct{ log *slog.Logger }

func (f keySetFilter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxKeySetBytes)).Decode(&set); err != nil {
		return nil, fmt.Errorf("the response is not a JWK Set of at most %d bytes: %w", maxKeySetBytes, err)
	}
	set.Keys = slices.DeleteFunc(set.Keys, f.isInvalidKey)
	filtered, err := json.Marshal(set)
	if err != nil {
		return nil, err
	}
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(filtered)), int64(len(filtered))
	return response, nil
}

// isInvalidKey logs why a key is invalid.
func (f keySetFilter) isInvalidKey(text json.RawMessage) bool {
	var key jwkset.JWKMarshal
	err := json.Unmarshal(text, &key)
	if err == nil {
		_, err = jwkset.NewJWKFromMarshal(key, jwkset.JWKMarshalOptions{Private: true}, jwkset.JWKValidateOptions{})
	}
	if err != nil {
		f.log.Warn("ignoring an invalid key in jwks_url", "kid", key.KID, "error", err)
	}
	return err != nil
}
