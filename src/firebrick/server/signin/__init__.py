"""The Identity Toolkit and Secure Token APIs, at the Auth emulator's paths, and the pages that links in mail open."""
