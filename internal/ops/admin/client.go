package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"gateway/internal/ops/control"
	"gateway/internal/ops/metrics"
)

const requestTimeout = 30 * time.Second

// BadRequestError is the message of a 400 response: an argument of the call was invalid.
type BadRequestError string

func (e BadRequestError) Error() string { return string(e) }

// Client calls one running gateway over its control socket.
type Client struct {
	SocketPath string
	http       *http.Client
}

// Connect returns a Client for each gateway that runs configPath, or control.ErrNotRunning.
func Connect(configPath string) ([]Client, error) {
	sockets, err := control.DefaultDirectories.FindSockets(configPath)
	if err != nil {
		return nil, err
	}
	clients := make([]Client, len(sockets))
	for i, socket := range sockets {
		clients[i] = NewClient(socket)
	}
	return clients, nil
}

// NewClient returns a Client for the control socket at socketPath, without connecting.
func NewClient(socketPath string) Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socketPath)
	}
	return Client{socketPath, &http.Client{Timeout: requestTimeout, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}
}

// GetStatus returns the gateway's statistics.
func (c Client) GetStatus() (Status, error) { return callAPI[Status](c, http.MethodGet, "status", nil) }

// Reload makes the gateway reload its config file. The error lists the file's validation errors.
func (c Client) Reload() error {
	_, err := callAPI[metrics.Reloads](c, http.MethodPost, "reload", nil)
	return err
}

// ListBans returns up to maxCount of the bans that match search, which may be empty.
func (c Client) ListBans(search string, maxCount int) (Bans, error) {
	query := url.Values{"search": {search}, "max": {strconv.Itoa(maxCount)}}
	return callAPI[Bans](c, http.MethodGet, "bans?"+query.Encode(), nil)
}

// Ban refuses an address or a range on every route.
func (c Client) Ban(address, duration string) (KeyResponse, error) {
	return c.postKeyRequest("ban", KeyRequest{Key: address, For: duration})
}

// Unban removes a key's bans.
func (c Client) Unban(key string) (KeyResponse, error) {
	return c.postKeyRequest("unban", KeyRequest{Key: key})
}

// Reset clears a key's counters under every limit.
func (c Client) Reset(key string) (KeyResponse, error) {
	return c.postKeyRequest("reset", KeyRequest{Key: key})
}

func (c Client) postKeyRequest(action string, request KeyRequest) (KeyResponse, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return KeyResponse{}, err
	}
	return callAPI[KeyResponse](c, http.MethodPost, action, body)
}

func callAPI[T responseBody](c Client, method, path string, body []byte) (result T, err error) {
	request, err := http.NewRequest(method, "http://gateway/api/"+path, bytes.NewReader(body))
	if err != nil {
		return result, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		// The outer error would repeat the URL, which may hold a key.
		return result, fmt.Errorf("the gateway did not respond: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		errorResponse := ErrorResponse{Error: "the gateway responded with " + response.Status}
		_ = json.NewDecoder(response.Body).Decode(&errorResponse) // The status line is the fallback message.
		if response.StatusCode == http.StatusBadRequest {
			return result, BadRequestError(errorResponse.Error)
		}
		return result, errors.New(errorResponse.Error)
	}
	if err := json.NewDecoder(response.Body).Decode(&result); err != nil {
		return result, fmt.Errorf("reading the gateway's response: %w", err)
	}
	return result, nil
}
