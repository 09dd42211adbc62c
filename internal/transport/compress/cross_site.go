package compress

import "gateway/internal/transport/httpmsg"

// IsCrossSiteWithCredentials reports whether another site made a browser send request with its user's credentials.
// That site can choose text in the response, and infer a secret beside it from the compressed size (BREACH).
func IsCrossSiteWithCredentials(request httpmsg.Header) bool {
	return request.HasToken("Sec-Fetch-Site", "cross-site") && (request.Has("Cookie") || request.Has("Authorization"))
}
