package doctor

// Export gives findings their public form.
var Export = export
