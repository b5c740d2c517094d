package engine

import (
	"archive/zip"
	"bytes"
)

// A saved plan is a zip archive, unless it is encrypted. The engines ignore its comment.

// LabelPlan returns a saved plan with a label, or as it is if it cannot take one.
func LabelPlan(plan []byte, label string) []byte {
	archive, err := zip.NewReader(bytes.NewReader(plan), int64(len(plan)))
	if err != nil || label == "" {
		return plan
	}
	var labelled bytes.Buffer
	w := zip.NewWriter(&labelled)
	for _, file := range archive.File {
		if w.Copy(file) != nil {
			return plan
		}
	}
	if w.SetComment(label) != nil || w.Close() != nil {
		return plan
	}
	return labelled.Bytes()
}

// PlanLabel returns the label of the plan saved as file, and whether it could have one.
func PlanLabel(file string) (label string, possible bool) {
	archive, err := zip.OpenReader(file)
	if err != nil {
		return "", false
	}
	defer archive.Close()
	return archive.Comment, true
}
